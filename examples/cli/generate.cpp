// `run` and `chat`.

#include <unistd.h>

#include <iostream>

#include "cli/commands.hpp"
#include "cli/files.hpp"
#include "cli/interrupt.hpp"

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

std::vector<tfx::Attachment> attach_images(const Setup& setup, const GenerateArguments& arguments) {
  std::vector<tfx::Attachment> images;
  images.reserve(arguments.images.size());
  for (const std::string& file : arguments.images) {
    const Stopwatch clock;
    const tfx::Media& media = images.emplace_back(tfx::Attachment{setup.pictures->from_file(file)}).media;
    fmt::print(stderr, "[image: {} tokens, encoded in {:.0f} ms]\n", media.tokens.size(), 1000 * clock.seconds());
  }
  return images;
}

/// One message; a backslash at the end of a line continues it.
std::optional<std::string> read_message() {
  std::string message;
  for (std::string line; std::getline(std::cin, line);) {
    if (line.ends_with('\r')) line.pop_back();
    message += line;
    if (!message.ends_with('\\')) return message;
    message.back() = '\n';
  }
  return message.empty() ? std::nullopt : std::optional(message);
}

}  // namespace

void run(const ModelArguments& model_arguments, const GenerateArguments& arguments) {
  const std::string prompt = arguments.prompt.read();
  const Setup setup(model_arguments, arguments);
  const tfx::Model& model = setup.model;
  const tfx::Message message{.role = "user", .content = prompt, .attachments = attach_images(setup, arguments)};
  if (!arguments.raw && (model.has_chat_template() || !setup.chat.chat_template.empty())) {
    tfx::Chat conversation(model, setup.chat);
    return stream(setup.generate, [&](const auto& options) { return conversation.reply_to({message}, options); });
  }
  if (!arguments.raw) fmt::print(stderr, "[the model has no chat template, so it continues the text]\n");
  // Whoever skips the template writes its control tokens by hand.
  const auto control = arguments.raw ? tfx::ControlTokens::parse : tfx::ControlTokens::as_text;
  tfx::Prompt raw{
      model.tokenizer().encode(message.attachments.empty() ? prompt : "", {.add_bos = true, .control = control})};
  for (const tfx::Attachment& image : message.attachments) raw.append(image.media);
  if (!message.attachments.empty()) raw.append({model.tokenizer().encode(prompt, {.control = control}), {}});
  tfx::Session session(model, setup.chat.session);
  stream(setup.generate, [&](const auto& options) { return tfx::Generation(session, raw, options); });
}

void chat(const ModelArguments& model, const GenerateArguments& arguments) {
  Setup setup(model, arguments);
  tfx::Chat conversation(setup.model, setup.chat);
  const std::vector<tfx::Message> opening = conversation.messages();
  std::vector<tfx::Attachment> images = attach_images(setup, arguments);
  const bool interactive = ::isatty(STDIN_FILENO) != 0;
  if (interactive) {
    fmt::print(stderr,
               "/image FILE adds a picture, /clear starts over and /exit leaves.\nCtrl-C stops an answer. End a line "
               "with \\ to continue it.\n");
  }
  while (true) {
    if (interactive) fmt::print(stderr, "\n> ");
    const std::optional<std::string> message = read_message();
    if (!message || message == "/exit") return;
    if (message == "/clear") conversation.messages() = opening, images.clear();
    if (message == "/clear" || message->empty()) continue;
    try {
      const std::stop_source stop;
      const CatchSignal guard(SIGINT, stop);
      setup.generate.control.stop = stop.get_token();
      if (constexpr std::string_view command = "/image "; message->starts_with(command)) {
        images.push_back({setup.pictures->from_file(message->substr(command.size()), setup.generate.control)});
        continue;
      }
      const tfx::Message turn{.role = "user", .content = *message, .attachments = images};
      stream(setup.generate, [&](const auto& options) { return conversation.reply_to({turn}, options); });
      images.clear();
    } catch (const tfx::Error& error) {
      if (!interactive) throw;
      const bool full = error.code() == tfx::ErrorCode::context_full;
      fmt::print(stderr, "error: {}{}\n", error.what(), full ? "; send less, /clear, or use --drop-turns-for" : "");
    }
  }
}

}  // namespace cli
