// `run`, and the printing of answers.

#include "cli/conversation.hpp"
#include "cli/progress.hpp"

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
  ProgressBar bar([](size_t total) { return fmt::format("reading {} tokens", total); });
  options.control.progress = bar.callback();
  tfx::Generation generation = start(options);
  bar.clear();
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

}  // namespace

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

Conversation::Conversation(const ModelArguments& model, const Setup& setup, const GenerateArguments& arguments)
    : chat_(setup.model, setup.chat),
      speak_(arguments.speech.output.empty() ? nullptr : open_voice(model, setup, arguments)) {}

void Conversation::reply(const tfx::Message& turn, const tfx::GenerateOptions& options) {
  if (speak_) return speak_(chat_.messages(), turn, options.control);
  stream(options, [&](const auto& watched) { return chat_.reply_to({turn}, watched); });
}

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

}  // namespace cli
