#pragma once

#include <iterator>

#include "tfx/runtime/session.hpp"
#include "tfx/text/sampler.hpp"

namespace tfx {

struct GenerateOptions {
  size_t max_tokens = SIZE_MAX;
  Sampling sampling{};
};

enum class StopReason : uint8_t {
  none,  ///< It has not stopped.
  end_token,
  length,
  context_full,
};

/// Text being generated, as a range of pieces in whole UTF-8 characters. Tokens are computed as the range is read, so
/// leaving the loop stops the work. It must not outlive its session, nor share it with another that is being read.
class Generation {
 public:
  class Iterator {
   public:
    using value_type = std::string_view;
    using difference_type = ptrdiff_t;

    explicit Iterator(Generation& generation) : generation_(&generation), piece_(generation.next()) {}

    /// Valid until the iterator advances.
    std::string_view operator*() const { return piece_; }
    Iterator& operator++() {
      piece_ = generation_->next();
      return *this;
    }
    void operator++(int) { ++*this; }
    bool operator==(std::default_sentinel_t /*end*/) const { return piece_.empty(); }

   private:
    Generation* generation_;
    std::string_view piece_;
  };

  /// Makes `prompt` the session's tokens, and computes them now. `transcript`, if given, is appended each piece, and
  /// makes the text a new one rather than the prompt's continuation.
  Generation(Session& session, std::span<const Token> prompt, const GenerateOptions& options = {},
             std::string* transcript = nullptr)
      : session_(&session),
        max_tokens_(options.max_tokens),
        sampler_(options.sampling),
        stream_(session.model().tokenizer(), transcript != nullptr),
        transcript_(transcript),
        prompt_size_(prompt.size()) {
    if (prompt.empty()) throw Error(ErrorCode::invalid_argument, "the prompt is empty");
    logits_ = session.assign(prompt);
  }

  Iterator begin() { return Iterator(*this); }
  static std::default_sentinel_t end() { return {}; }

  /// The next piece; empty only at the end.
  std::string_view next() {
    std::string_view piece;
    while (piece.empty() && reason_ == StopReason::none) {
      const std::optional<Token> token = next_token();
      piece = token ? stream_.push(*token) : stream_.flush();
    }
    if (transcript_ != nullptr) *transcript_ += piece;
    return piece;
  }

  /// All the text that has not been read yet.
  std::string text() {
    std::string rest;
    for (const std::string_view piece : *this) rest += piece;
    return rest;
  }

  StopReason reason() const { return reason_; }
  size_t prompt_tokens() const { return prompt_size_; }
  /// Without the end token.
  size_t generated_tokens() const { return generated_; }

 private:
  std::optional<Token> stop(StopReason reason) {
    reason_ = reason;
    return std::nullopt;
  }

  std::optional<Token> next_token() {
    if (generated_ == max_tokens_) return stop(StopReason::length);
    if (prompt_size_ + generated_ >= session_->model().info().context) return stop(StopReason::context_full);
    if (generated_ > 0) logits_ = session_->feed(last_);
    last_ = sampler_.sample(logits_, session_->tokens());
    if (session_->model().tokenizer().is_end(last_)) return stop(StopReason::end_token);
    ++generated_;
    return last_;
  }

  Session* session_;
  size_t max_tokens_;
  Sampler sampler_;
  TextStream stream_;
  std::string* transcript_;
  std::span<const float> logits_;
  size_t prompt_size_, generated_ = 0;
  Token last_ = 0;
  StopReason reason_ = StopReason::none;
};

/// Continues `prompt`, which is plain text: no chat template, and no control tokens but the BOS that the model expects.
inline Generation generate(Session& session, std::string_view prompt, const GenerateOptions& options = {}) {
  return {session, session.model().tokenizer().encode(prompt, {.add_bos = true}), options};
}

}  // namespace tfx
