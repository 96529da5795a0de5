#pragma once

#include <filesystem>

#include "tfx/backend/operands.hpp"
#include "tfx/runtime/session/session_options.hpp"
#include "tfx/text/message.hpp"

namespace tfx {
namespace detail {
struct SessionState;
}

/// One sequence of tokens and the means to extend it. One thread at a time may use it.
///
/// The model's state always belongs to a prefix of `tokens()`, and catches up when logits are next needed. So a call
/// that throws or is cancelled, and a rewind that a layer cannot follow, cost time but never correctness.
class Session {
 public:
  explicit Session(const Model& model, const SessionOptions& options = {});
  Session(Session&&) noexcept;
  Session& operator=(Session&&) noexcept;
  ~Session();

  /// Returns an independent copy, on the same pool.
  Session fork() const;

  /// The model that it runs.
  const Model& model() const;
  /// The tokens that it holds.
  std::span<const Token> tokens() const;
  /// How many of its tokens the latest `feed` or `assign` did not have to compute.
  size_t reused_tokens() const;

  /// Appends tokens, and returns the logits of the token to follow them. They are valid until the next call that feeds.
  /// If it throws, none is appended.
  std::span<const float> feed(std::span<const Token> tokens) { return feed(tokens, 1)[0]; }
  std::span<const float> feed(Token token) { return feed({&token, 1}); }

  /// Does the same, and returns the logits after each of the last `outputs` tokens.
  Rows feed(std::span<const Token> tokens, size_t outputs, const Control& control = {});

  /// Does the same for tokens with an encoder's rows among them, and returns one row. With `hidden_state`, that is the
  /// final norm's output in place of logits.
  Rows feed_media(const Media& media, bool hidden_state = false, const Control& control = {});

  /// Makes these the session's tokens. Only what follows the part that they share with the old ones is computed.
  /// If it is cancelled, the session keeps as many of them as it has computed.
  std::span<const float> assign(std::span<const Token> tokens) { return assign(tokens, 1)[0]; }
  Rows assign(std::span<const Token> tokens, size_t outputs, const Control& control = {});
  /// Does the same for tokens with an encoder's rows among them.
  Rows assign(const Prompt& prompt, size_t outputs = 1, const Control& control = {});

  /// Keeps the first `size` tokens.
  void rewind(size_t size);

  /// Marks the present as a likely place to rewind to, which is then cheap for recurrent layers too.
  void checkpoint(const Control& control = {});

  /// The tokens stay, and their state is computed again when it is next needed.
  void set_adapters(std::vector<Adapter> adapters);

  /// Writes the tokens and the model's state for them. An older file is replaced only by a complete one.
  void save(const std::filesystem::path& path);

  /// Takes the place of this session's tokens and state; if it throws, nothing has changed. The file must come from the
  /// same weights, on any placement. With other options or adapters, the state is computed again when needed.
  void restore(const std::filesystem::path& path);

 private:
  friend class Generation;

  std::unique_ptr<detail::SessionState> state_;
};

}  // namespace tfx

#ifndef TFX_COMPILED
#include "tfx/runtime/session-inl.hpp"
#endif
