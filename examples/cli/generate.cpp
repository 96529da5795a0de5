// `run` and `chat`.

#include <unistd.h>

#include <iostream>

#include "cli/commands.hpp"
#include "cli/files.hpp"
#include "cli/interrupt.hpp"
#include "cli/speak.hpp"

namespace cli {
namespace {

/// Streams the generation that `start(options)` returns, with its reasoning on stderr, then reports on it.
template <class Start>
void stream(tfx::GenerateOptions options, const Start& start) {
  bool reasoning = false;
  options.on_reasoning = [&](std::string_view piece) {
    fmt::print(stderr, "{}{}", std::exchange(reasoning, true) ? "" : "[reasoning]\n", piece);
  };
  const Stopwatch clock;
  tfx::Generation generation = start(options);
  const double prefill = clock.seconds();
  for (const std::string_view piece : generation) {
    if (std::exchange(reasoning, false)) fmt::print(stderr, "\n[answer]\n");
    emit(piece);
  }
  const double decode = clock.seconds() - prefill;
  emit("\n");
  fmt::print(stderr, "[prompt: {} tokens in {:.2f} s; answer: {} tokens, {:.1f} tokens/s{}]\n",
             generation.prompt_tokens(), prefill, generation.generated_tokens(),
             static_cast<double>(generation.generated_tokens()) / decode,
             generation.reason() == tfx::StopReason::context_full ? "; the context is full" : "");
  if (generation.drafted_tokens() > 0) {
    fmt::print(stderr, "[{} of {} guesses accepted]\n", generation.accepted_tokens(), generation.drafted_tokens());
  }
}

std::vector<tfx::Attachment> encode_attachments(const Setup& setup, const GenerateArguments& arguments) {
  std::vector<tfx::Attachment> attachments;
  attachments.reserve(arguments.attachments.size());
  for (const auto& [medium, file] : arguments.attachments) {
    const Stopwatch clock;
    const tfx::Media& media = attachments.emplace_back(tfx::Attachment{setup.encoders->from_file(medium, file)}).media;
    fmt::print(stderr, "[{}: {} tokens, encoded in {:.0f} ms]\n", medium == Medium::image ? "image" : "sound",
               media.tokens.size(), 1000 * clock.seconds());
  }
  return attachments;
}

/// A chat whose answers are printed, and with `--speak` also spoken.
class Conversation {
 public:
  Conversation(const ModelArguments& model, const Setup& setup, const GenerateArguments& arguments)
      : chat_(setup.model, setup.chat),
        opening_(chat_.messages()),
        speak_(arguments.speech.output.empty() ? nullptr : open_voice(model, setup, arguments)) {}

  void reply(const tfx::Message& turn, const tfx::GenerateOptions& options) {
    if (speak_) return speak_(chat_.messages(), turn, options.control);
    stream(options, [&](const auto& watched) { return chat_.reply_to({turn}, watched); });
  }

  void clear() { chat_.messages() = opening_; }

 private:
  tfx::Chat chat_;
  std::vector<tfx::Message> opening_;
  SpokenReply speak_;
};

/// One message; a backslash at the end of a line continues it.
std::optional<std::string> read_message() {
  std::string message;
  for (std::string line; std::getline(std::cin, line);) {
    if (line.ends_with('\r')) line.pop_back();
    message += tfx::checked_text(line, "stdin");
    if (!message.ends_with('\\')) return message;
    message.back() = '\n';
  }
  return message.empty() ? std::nullopt : std::optional(message);
}

}  // namespace

void run(const ModelArguments& model_arguments, const GenerateArguments& arguments) {
  const std::string prompt = arguments.prompt.read();
  Setup setup(model_arguments, arguments);
  const tfx::Model& model = setup.model;
  tfx::require_kind(model.info(), tfx::ModelKind::language_model);
  const tfx::Message message{.role = "user", .content = prompt, .attachments = encode_attachments(setup, arguments)};
  if (setup.chat.system.empty() && !arguments.prompt.given() && arguments.attachments.back().first == Medium::sound) {
    setup.chat.system = "Perform ASR.";
  }
  if (!arguments.speech.output.empty() ||
      (!arguments.raw && (model.has_chat_template() || !setup.chat.chat_template.empty()))) {
    return Conversation(model_arguments, setup, arguments).reply(message, setup.generate);
  }
  if (!arguments.raw) fmt::print(stderr, "[the model has no chat template, so it continues the text]\n");
  // Whoever skips the template writes its control tokens by hand.
  const auto control = arguments.raw ? tfx::ControlTokens::parse : tfx::ControlTokens::as_text;
  tfx::Prompt raw{
      model.tokenizer().encode(message.attachments.empty() ? prompt : "", {.add_bos = true, .control = control})};
  for (const tfx::Attachment& attachment : message.attachments) raw.append(attachment.media);
  if (!message.attachments.empty()) raw.append({model.tokenizer().encode(prompt, {.control = control}), {}});
  tfx::Session session(model, setup.chat.session);
  stream(setup.generate, [&](const auto& options) { return tfx::Generation(session, raw, options); });
}

void chat(const ModelArguments& model, GenerateArguments arguments) {
  arguments.prompt.file = "-";
  Setup setup(model, arguments);
  tfx::require_kind(setup.model.info(), tfx::ModelKind::language_model);
  setup.encoders->preload();
  Conversation conversation(model, setup, arguments);
  std::vector<tfx::Attachment> attachments = encode_attachments(setup, arguments);
  const bool interactive = ::isatty(STDIN_FILENO) != 0;
  if (interactive) {
    fmt::print(stderr,
               "/image FILE and /audio FILE add to the next message, which may be empty. /clear starts over.\n"
               "/exit leaves, and Ctrl-C stops an answer. End a line with \\ to continue it.\n");
  }
  while (true) {
    if (interactive) fmt::print(stderr, "\n> ");
    try {
      const std::optional<std::string> message = read_message();
      if (!message || message == "/exit") return;
      if (message == "/clear") conversation.clear(), attachments.clear();
      if (message == "/clear" || (message->empty() && attachments.empty())) continue;
      const std::stop_source stop;
      const CatchSignal guard(SIGINT, stop);
      setup.generate.control.stop = stop.get_token();
      if (const bool image = message->starts_with("/image "); image || message->starts_with("/audio ")) {
        const std::string file = message->substr(message->find(' ') + 1);
        const Medium medium = image ? Medium::image : Medium::sound;
        attachments.push_back({setup.encoders->from_file(medium, file, setup.generate.control)});
        arguments.attachments.emplace_back(medium, file);  // A spoken answer must not replace it.
        continue;
      }
      conversation.reply({.role = "user", .content = *message, .attachments = attachments}, setup.generate);
      attachments.clear();
    } catch (const tfx::Error& error) {
      if (!interactive) throw;
      const bool full = error.code() == tfx::ErrorCode::context_full;
      fmt::print(stderr, "error: {}{}\n", error.what(), full ? "; send less, /clear, or use --drop-turns-for" : "");
    }
  }
}

}  // namespace cli
