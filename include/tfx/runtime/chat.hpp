#pragma once

#include "tfx/runtime/generation.hpp"

namespace tfx {

struct ChatOptions {
  /// The system message; empty leaves it to the template.
  std::string system{};
  /// Jinja source in place of the model's own template.
  std::string chat_template{};
  /// See `PromptOptions::variables`.
  std::string variables = "{}";
  SessionOptions session{};
};

/// A conversation. Each turn renders all of it through the template, and computes only the tokens that are new.
/// One thread at a time may use it.
class Chat {
 public:
  explicit Chat(const Model& model, const ChatOptions& options = {})
      : template_(options.chat_template.empty() ? model.chat_template() : ChatTemplate(options.chat_template)),
        prompt_options_{.variables = options.variables},
        session_(model, options.session) {
    if (!options.system.empty()) messages_.push_back({"system", options.system});
  }

  /// Adds the user's message and an answer, which grows as the result is read. If it throws, neither is added.
  /// The result is valid until the messages next change.
  Generation reply(std::string_view text, const GenerateOptions& options = {}) {
    const size_t before = messages_.size();
    try {
      messages_.push_back({"user", std::string(text)});
      const std::vector<Token> prompt = template_.prompt(session_.model().tokenizer(), messages_, prompt_options_);
      messages_.push_back({"assistant", ""});
      Generation answer(session_, prompt, options, &messages_.back().content);
      session_.checkpoint();  // The next turn may render or tokenise this answer differently.
      return answer;
    } catch (...) {
      messages_.resize(before);
      throw;
    }
  }

  /// May be edited between turns.
  std::vector<Message>& messages() { return messages_; }
  const std::vector<Message>& messages() const { return messages_; }
  const Session& session() const { return session_; }

 private:
  ChatTemplate template_;
  PromptOptions prompt_options_;
  Session session_;
  std::vector<Message> messages_;
};

}  // namespace tfx
