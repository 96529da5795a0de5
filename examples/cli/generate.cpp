// `run` and `chat`.

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <iostream>

#include "cli/commands.hpp"
#include "cli/files.hpp"

namespace cli {
namespace {

std::atomic<bool> interrupted = false;

/// While it lives, Ctrl-C sets `interrupted` and does not end the program.
class CatchInterrupt {
 public:
  CatchInterrupt() : previous_(std::signal(SIGINT, [](int) { interrupted = true; })) { interrupted = false; }
  CatchInterrupt(const CatchInterrupt&) = delete;
  CatchInterrupt& operator=(const CatchInterrupt&) = delete;
  ~CatchInterrupt() { static_cast<void>(std::signal(SIGINT, previous_)); }

 private:
  void (*previous_)(int);
};

/// Streams the generation that `start` returns, then reports on it.
template <class Start>
void stream(const Start& start) {
  const Stopwatch clock;
  tfx::Generation generation = start();
  const double prefill = clock.seconds();
  for (const std::string_view piece : generation) {
    emit(piece);
    if (interrupted) break;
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

tfx::ChatOptions with_template(const GenerateArguments& arguments) {
  tfx::ChatOptions chat = arguments.chat;
  if (!arguments.template_file.empty()) chat.chat_template = read_text(arguments.template_file);
  return chat;
}

/// What both commands start from.
struct Setup {
  Setup(const ModelArguments& model_arguments, const GenerateArguments& arguments)
      : chat(with_template(arguments)), generate(arguments.options), model(model_arguments.load()) {
    // Taking turns on one pool, a draft model's threads do not spin while the other model's work.
    chat.session = model_arguments.session();
    chat.session.pool = std::make_shared<tfx::ThreadPool>(chat.session.threads);
    if (arguments.lookup) generate.drafter = tfx::PromptLookup{};
    if (arguments.draft_model.empty()) return;
    ModelArguments draft = model_arguments;
    draft.name = arguments.draft_model;
    generate.drafter = tfx::DraftModel(draft.load(), model, chat.session);
  }

  tfx::ChatOptions chat;
  tfx::GenerateOptions generate;
  tfx::Model model;
};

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
  const std::string prompt = arguments.prompt_file.empty() ? arguments.prompt : read_text(arguments.prompt_file);
  const Setup setup(model_arguments, arguments);
  const tfx::Model& model = setup.model;
  if (!arguments.raw && (model.has_chat_template() || !setup.chat.chat_template.empty())) {
    tfx::Chat conversation(model, setup.chat);
    return stream([&] { return conversation.reply(prompt, setup.generate); });
  }
  if (!arguments.raw) fmt::print(stderr, "[the model has no chat template, so it continues the text]\n");
  // Whoever skips the template writes its control tokens by hand.
  const auto control = arguments.raw ? tfx::ControlTokens::parse : tfx::ControlTokens::as_text;
  const std::vector<tfx::Token> tokens = model.tokenizer().encode(prompt, {.add_bos = true, .control = control});
  tfx::Session session(model, setup.chat.session);
  stream([&] { return tfx::Generation(session, tokens, setup.generate); });
}

void chat(const ModelArguments& model, const GenerateArguments& arguments) {
  const Setup setup(model, arguments);
  tfx::Chat conversation(setup.model, setup.chat);
  const std::vector<tfx::Message> opening = conversation.messages();
  const bool interactive = ::isatty(STDIN_FILENO) != 0;
  if (interactive) {
    fmt::print(stderr,
               "/clear starts over and /exit leaves. Ctrl-C stops an answer. End a line with \\ to continue it.\n");
  }
  while (true) {
    if (interactive) fmt::print(stderr, "\n> ");
    const std::optional<std::string> message = read_message();
    if (!message || message == "/exit") return;
    if (message == "/clear") conversation.messages() = opening;
    if (message == "/clear" || message->empty()) continue;
    try {
      const CatchInterrupt guard;
      stream([&] { return conversation.reply(*message, setup.generate); });
    } catch (const tfx::Error& error) {
      if (!interactive || error.code() != tfx::ErrorCode::context_full) throw;
      fmt::print(stderr, "error: {}; send less, or /clear\n", error.what());
    }
  }
}

}  // namespace cli
