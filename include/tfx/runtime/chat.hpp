#pragma once

#include "tfx/runtime/decoding/generation.hpp"

namespace tfx {

struct ChatOptions {
  /// The system message; empty leaves it to the template.
  std::string system{};
  /// Jinja source in place of the model's own template.
  std::string chat_template{};
  /// See `PromptOptions::variables`.
  std::string variables = "{}";
  std::vector<Tool> tools{};
  /// If set, and fewer than this many tokens of the context are free for the answer, the older half of the turns is
  /// removed from `messages()`, and more if need be. Leading system messages and the latest turn always stay.
  std::optional<size_t> drop_turns_for{};
  SessionOptions session{};
};

/// A conversation. Each turn renders all of it through the template, and computes only the tokens that are new.
/// One thread at a time may use it.
class Chat {
 public:
  explicit Chat(const Model& model, const ChatOptions& options = {}) try
      : template_(options.chat_template.empty() ? model.chat_template() : ChatTemplate(options.chat_template)),
        prompt_options_{.variables = options.variables, .tools = options.tools},
        room_(options.drop_turns_for),
        log_(options.session.log),
        session_(model, options.session) {
    if (!options.system.empty()) messages_.push_back({"system", options.system});
  }
  TFX_CATCH_OUT_OF_MEMORY

  /// An independent copy, on the same pool.
  Chat fork() const try { return Chat(*this); }
  TFX_CATCH_OUT_OF_MEMORY

  Chat(Chat&&) = default;
  Chat& operator=(Chat&&) = default;
  Chat& operator=(const Chat&) = delete;
  ~Chat() = default;

  /// Adds the user's message and an answer, which grows as the result is read. If it throws, the messages are as they
  /// were. The result is valid until they next change.
  Generation reply(std::string_view text, const GenerateOptions& options = {}) try {
    return reply_to({{"user", std::string(text)}}, options);
  }
  TFX_CATCH_OUT_OF_MEMORY

  /// The same for any messages, such as the results of tool calls.
  Generation reply_to(const std::vector<Message>& news, const GenerateOptions& options = {}) try {
    std::vector<Message> all = messages_;
    all.insert(all.end(), news.begin(), news.end());
    Prompt prompt = render(all);
    if (!fits(prompt)) prompt = render(all = shortened(all));
    all.push_back({"assistant", ""});
    Generation answer(session_, prompt, options, &all.back());
    messages_ = std::move(all);
    return answer;
  }
  TFX_CATCH_OUT_OF_MEMORY

  /// May be edited between turns.
  std::vector<Message>& messages() { return messages_; }
  const std::vector<Message>& messages() const { return messages_; }
  /// For `save`, `restore` and `set_adapters`, between turns.
  Session& session() { return session_; }
  const Session& session() const { return session_; }

 private:
  Chat(const Chat& other)
      : template_(other.template_),
        prompt_options_(other.prompt_options_),
        room_(other.room_),
        log_(other.log_),
        session_(other.session_.fork()),
        messages_(other.messages_) {}

  Prompt render(std::span<const Message> messages) const {
    return template_.prompt(session_.model().tokenizer(), messages, prompt_options_);
  }

  bool fits(const Prompt& prompt) const {
    const size_t context = session_.model().info().context;
    return !room_ || prompt.tokens.size() <= context - std::min(context, *room_);
  }

  /// A turn is a user's message and all up to the next, so a call never loses its result. All that is kept has to be
  /// computed again, so half go at once, and the turns to come find room.
  std::vector<Message> shortened(const std::vector<Message>& all) const {
    const auto opening = std::ranges::find_if(all, [](const Message& message) { return message.role != "system"; });
    std::vector<ptrdiff_t> turns;
    for (auto message = opening; message != all.end(); ++message) {
      if (message->role == "user") turns.push_back(message - all.begin());
    }
    if (turns.empty()) return all;
    const auto from = [&](ptrdiff_t turn) {
      std::vector<Message> kept(all.begin(), opening);
      kept.insert(kept.end(), all.begin() + turn, all.end());
      return kept;
    };
    std::vector<Message> kept = from(*std::partition_point(turns.begin() + std::ssize(turns) / 2, turns.end() - 1,
                                                           [&](ptrdiff_t turn) { return !fits(render(from(turn))); }));
    if (kept.size() < all.size())
      detail::note(log_, LogLevel::info, "dropping the {} oldest messages", all.size() - kept.size());
    return kept;
  }

  ChatTemplate template_;
  PromptOptions prompt_options_;
  std::optional<size_t> room_;
  Log log_;
  Session session_;
  std::vector<Message> messages_;
};

}  // namespace tfx
