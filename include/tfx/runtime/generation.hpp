#pragma once

#include <iterator>

#include "tfx/runtime/drafter.hpp"
#include "tfx/text/sampler.hpp"

namespace tfx {

struct GenerateOptions {
  size_t max_tokens = SIZE_MAX;
  Sampling sampling{};
  /// Speculative decoding: guesses are checked several to a step. Every token is still sampled from the model's own
  /// logits, so the drafter changes the speed and not the text.
  Drafter drafter{};
  size_t max_draft = 3;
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
        drafter_(options.drafter),
        guesses_(drafter_ ? 1 + std::min(options.max_draft, session.model().info().context) : 1),
        stream_(session.model().tokenizer(), transcript != nullptr),
        transcript_(transcript),
        prompt_size_(prompt.size()) {
    if (prompt.empty()) throw Error(ErrorCode::invalid_argument, "the prompt is empty");
    logits_ = session.assign(prompt, 1);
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
  size_t drafted_tokens() const { return drafted_; }
  size_t accepted_tokens() const { return accepted_; }

 private:
  size_t size() const { return prompt_size_ + generated_; }

  std::optional<Token> stop(StopReason reason) {
    reason_ = reason;
    session_->rewind(size());  // Drops unchecked guesses.
    return std::nullopt;
  }

  std::optional<Token> next_token() {
    if (generated_ == max_tokens_) return stop(StopReason::length);
    if (size() >= session_->model().info().context) return stop(StopReason::context_full);
    if (generated_ > 0) advance();
    last_ = sampler_.sample(logits_[0], session_->tokens().first(size()));
    if (session_->model().tokenizer().is_end(last_)) return stop(StopReason::end_token);
    ++generated_;
    return last_;
  }

  /// Makes `logits_[0]` follow `last_`: for free if it was guessed, and otherwise by a step with new guesses.
  void advance() {
    if (logits_.count > 1 && session_->tokens()[size() - 1] == last_) {
      logits_ = logits_.slice(1, logits_.count - 1);
      ++accepted_;
      return;
    }
    session_->rewind(size() - 1);
    guesses_[0] = last_;
    const size_t count = 1 + (drafter_ ? draft() : 0);
    if (count > 1) session_->checkpoint();
    logits_ = session_->feed(std::span(guesses_).first(count), count);
  }

  size_t draft() {
    const ModelInfo& info = session_->model().info();
    const auto room = std::span(guesses_).subspan(
        1, std::min({guesses_.size() - 1, info.context - size(), max_tokens_ - generated_ - 1}));
    history_.assign(session_->tokens().begin(), session_->tokens().end());
    history_.push_back(last_);
    const auto guessed = room.first(room.empty() ? 0 : std::min(room.size(), drafter_(history_, room)));
    const auto foreign = std::ranges::find_if(
        guessed, [&](Token token) { return token < 0 || std::cmp_greater_equal(token, info.vocabulary); });
    const auto count = static_cast<size_t>(foreign - guessed.begin());
    drafted_ += count;
    return count;
  }

  Session* session_;
  size_t max_tokens_;
  Sampler sampler_;
  Drafter drafter_;
  std::vector<Token> guesses_, history_;  // the last token and then the draft; all the tokens before the draft
  TextStream stream_;
  std::string* transcript_;
  Rows logits_;  // for the next token, and then for those after each guess
  size_t prompt_size_, generated_ = 0, drafted_ = 0, accepted_ = 0;
  Token last_ = 0;
  StopReason reason_ = StopReason::none;
};

/// Continues `prompt`, which is plain text: no chat template, and no control tokens but the BOS that the model expects.
inline Generation generate(Session& session, std::string_view prompt, const GenerateOptions& options = {}) {
  return {session, session.model().tokenizer().encode(prompt, {.add_bos = true}), options};
}

}  // namespace tfx
