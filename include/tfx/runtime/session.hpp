#pragma once

#include "tfx/runtime/engine.hpp"
#include "tfx/runtime/session_file.hpp"

namespace tfx {

struct SessionOptions {
  /// 0 means `default_thread_count()`. Unused if there is a `pool`.
  size_t threads = 0;
  std::shared_ptr<ThreadPool> pool{};
  /// The most tokens in one step; 0 means the model's `Plan::batch`.
  size_t batch = 0;
  const Observer* observer = nullptr;
  Profile* profile = nullptr;
};

/// One sequence of tokens and the means to extend it. One thread at a time may use it.
///
/// The model's state always belongs to a prefix of `tokens()`, and catches up when logits are next needed. So a call
/// that throws, and a rewind that a layer cannot follow, cost time but never correctness.
class Session {
 public:
  explicit Session(const Model& model, const SessionOptions& options = {})
      : engine_(model, options.pool ? options.pool : std::make_shared<ThreadPool>(options.threads)),
        sequence_(model),
        batch_(options.batch != 0 ? options.batch : model.info().plan.batch),
        step_options_{.observer = options.observer, .profile = options.profile} {
    constexpr size_t reserved_tokens = size_t{1} << 20;  // Untouched, they are not resident.
    tokens_.reserve(std::min(model.info().context, reserved_tokens));
  }

  const Model& model() const { return engine_.model(); }
  std::span<const Token> tokens() const { return tokens_; }

  /// Appends tokens, and returns the logits of the token to follow them; valid until the next call that feeds.
  std::span<const float> feed(std::span<const Token> tokens) { return feed(tokens, 1)[0]; }
  std::span<const float> feed(Token token) { return feed({&token, 1}); }

  /// The same for each of the last `outputs` tokens.
  Rows feed(std::span<const Token> tokens, size_t outputs) {
    const size_t before = tokens_.size();
    check_room(before + tokens.size());
    if (outputs == 0 || outputs > before + tokens.size()) {
      throw Error(ErrorCode::invalid_argument, "there are not {} tokens to give logits for", outputs);
    }
    tokens_.resize(before + tokens.size());
    std::ranges::copy(tokens, tokens_.begin() + static_cast<ptrdiff_t>(before));
    try {
      return catch_up(outputs);
    } catch (...) {
      rewind(before);
      throw;
    }
  }

  /// Makes these the session's tokens. Only what follows the part that they share with the old ones is computed.
  std::span<const float> assign(std::span<const Token> tokens) { return assign(tokens, 1)[0]; }
  Rows assign(std::span<const Token> tokens, size_t outputs) {
    check_room(tokens.size());
    rewind(static_cast<size_t>(std::ranges::mismatch(tokens_, tokens).in1 - tokens_.begin()));
    return feed(tokens.subspan(tokens_.size()), outputs);
  }

  /// Keeps the first `size` tokens.
  void rewind(size_t size) {
    tokens_.resize(std::min(size, tokens_.size()));
    valid_ = std::min(valid_, size);
  }

  /// Marks the present as a likely place to rewind to, which is then cheap for recurrent layers too.
  void checkpoint() {
    catch_up(0);
    sequence_.checkpoint();
  }

  /// Writes the tokens and the model's state for them. An older file is replaced only by a complete one.
  void save(const std::filesystem::path& path) {
    catch_up(0);
    detail::SessionFile::save(path, tokens_, sequence_);
  }

  /// Takes the place of this session's tokens and state; if it throws, nothing has changed. The file must come from the
  /// same weights, on any placement. If they were loaded with other options, the state is computed again when needed.
  void restore(const std::filesystem::path& path) {
    detail::SessionFile file = detail::SessionFile::open(path, model());
    tokens_.assign(file.tokens.begin(), file.tokens.end());
    sequence_ = std::move(file.sequence);
    valid_ = sequence_.size();
  }

 private:
  void check_room(size_t size) const {
    if (size > model().info().context) {
      throw Error(ErrorCode::context_full, "{} tokens do not fit the context of {}", size, model().info().context);
    }
  }

  Rows catch_up(size_t outputs) {
    valid_ = sequence_.rewind(std::min(valid_, tokens_.size() - outputs));
    Rows logits;
    while (valid_ < tokens_.size()) {
      const size_t left = tokens_.size() - valid_;
      const bool last = left <= std::max(batch_, outputs);
      const size_t rows = last ? left : std::min(batch_, left - outputs);
      logits = engine_.step({&sequence_, tokens().subspan(valid_, rows), {}, last ? outputs : 0}, step_options_);
      valid_ += rows;
    }
    return logits;
  }

  Engine engine_;
  Sequence sequence_;
  size_t batch_;
  StepOptions step_options_;
  std::vector<Token> tokens_;
  size_t valid_ = 0;  // how much of the sequence's state belongs to `tokens_`
};

}  // namespace tfx
