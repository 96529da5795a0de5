#pragma once

#include "tfx/runtime/decoding/generation.hpp"
#include "tfx/text/chat_template.hpp"

namespace tfx {

/// The settings of a `Chat`.
struct ChatOptions {
  /// This is the system message. An empty one leaves it to the template.
  std::string system{};
  /// This is Jinja source, to use in place of the model's own template.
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
  explicit Chat(const Model& model, const ChatOptions& options = {});
  Chat(Chat&&) noexcept;
  Chat& operator=(Chat&&) noexcept;
  Chat& operator=(const Chat&) = delete;
  ~Chat();

  /// Returns an independent copy, on the same pool.
  Chat fork() const;

  /// Adds the user's message and an answer, which grows as the result is read. If it throws, the messages are as they
  /// were. The result is valid until they next change.
  Generation reply(std::string_view text, const GenerateOptions& options = {});

  /// Does the same for any messages, such as the results of tool calls.
  Generation reply_to(const std::vector<Message>& news, const GenerateOptions& options = {});

  /// The messages may be edited between turns.
  std::vector<Message>& messages() { return messages_; }
  const std::vector<Message>& messages() const { return messages_; }
  /// The session offers `save`, `restore` and `set_adapters`, between turns.
  Session& session() { return session_; }
  const Session& session() const { return session_; }

 private:
  Chat(const Chat& other);

  Prompt render(std::span<const Message> messages) const;
  bool fits(const Prompt& prompt) const;
  std::vector<Message> shortened(const std::vector<Message>& all) const;

  ChatTemplate template_;
  PromptOptions prompt_options_;
  std::optional<size_t> room_;
  Log log_;
  Session session_;
  std::vector<Message> messages_;
};

}  // namespace tfx

#ifndef TFX_COMPILED
#include "tfx/runtime/chat-inl.hpp"
#endif
