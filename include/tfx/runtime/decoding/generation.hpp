#pragma once

#include <iterator>

#include "tfx/runtime/decoding/writer.hpp"

namespace tfx {

/// Text being generated, as a range of pieces in whole UTF-8 characters. Tokens are computed as the range is read, so
/// leaving the loop stops the work. It must not outlive its session, nor share it with another that is being read.
/// If reading throws, the generation is over and the session is still usable.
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

  /// Makes the prompt the session's tokens, and computes them now. `transcript`, if given, follows what is read.
  Generation(Session& session, const Prompt& prompt, const GenerateOptions& options = {},
             Message* transcript = nullptr) try
      : session_(&session),
        writer_(session.model(), prompt, options),
        control_{options.control.stop},
        max_tokens_(options.max_tokens),
        drafter_(options.drafter),
        guesses_(drafter_ ? 1 + std::min(options.max_draft, session.model().info().context) : 1),
        transcript_(transcript) {
    guarded([&] {
      logits_ = session.assign(prompt, 1, options.control);
      writer_.written.reused_tokens = session.reused_tokens();
      if (prompt.opens_turn) session.checkpoint();  // The next prompt may render or tokenise this turn differently.
    });
  }
  TFX_CATCH_OUT_OF_MEMORY

  Generation(Session& session, std::span<const Token> prompt, const GenerateOptions& options = {}) try
      : Generation(session, Prompt{{prompt.begin(), prompt.end()}}, options) {}
  TFX_CATCH_OUT_OF_MEMORY

  Iterator begin() { return Iterator(*this); }
  static std::default_sentinel_t end() { return {}; }

  /// The next piece; empty only at the end.
  std::string_view next() try {
    Completion& written = writer_.written;
    written.text.clear();
    guarded([&] {
      while (written.text.empty() && !writer_.ended()) write_token();
    });
    if (writer_.ended() && logits_.count > 1) session_->rewind(writer_.size());  // Drops unchecked guesses.
    if (writer_.ended()) logits_ = {};
    if (Message* message = writer_.ended() ? std::exchange(transcript_, nullptr) : transcript_) {
      message->content += written.text;
      message->reasoning.append(written.reasoning, std::min(message->reasoning.size(), written.reasoning.size()));
      message->tool_calls = written.tool_calls;
    }
    return written.text;
  } catch (const std::bad_alloc&) {
    writer_.written.reason = StopReason::cancelled;
    detail::throw_out_of_memory();
  }

  /// All the text that has not been read yet.
  std::string text() try {
    std::string rest;
    for (const std::string_view piece : *this) rest += piece;
    return rest;
  }
  TFX_CATCH_OUT_OF_MEMORY

  // Of all that has been read so far.
  const std::string& reasoning() const { return writer_.written.reasoning; }
  const std::vector<ToolCall>& tool_calls() const { return writer_.written.tool_calls; }
  const std::vector<Logprobs>& logprobs() const { return writer_.written.logprobs; }

  StopReason reason() const { return writer_.written.reason; }
  size_t prompt_tokens() const { return writer_.written.prompt_tokens; }
  /// Of the prompt, which were not computed again.
  size_t reused_tokens() const { return writer_.written.reused_tokens; }
  /// Without the end token.
  size_t generated_tokens() const { return writer_.written.generated_tokens; }
  size_t drafted_tokens() const { return drafted_; }
  size_t accepted_tokens() const { return accepted_; }

 private:
  template <class Work>
  void guarded(const Work& work) {
    try {
      try {
        work();
      } catch (const Error& error) {
        if (error.code() != ErrorCode::cancelled) throw;
        writer_.end(StopReason::cancelled);
      }
    } catch (...) {
      writer_.written.reason = StopReason::cancelled;
      throw;
    }
  }

  void write_token() {
    detail::throw_if_stopped(control_.stop);
    if (generated_tokens() > 0) advance();
    last_ = writer_.write(logits_[0], session_->tokens().first(writer_.size()));
  }

  /// Makes `logits_[0]` follow `last_`: for free if it was guessed, and otherwise by a step with new guesses.
  void advance() {
    if (logits_.count > 1 && session_->tokens()[writer_.size() - 1] == last_) {
      logits_ = logits_.slice(1, logits_.count - 1);
      ++accepted_;
      return;
    }
    session_->rewind(writer_.size() - 1);
    guesses_[0] = last_;
    const size_t count = 1 + (drafter_ ? draft() : 0);
    if (count > 1) session_->checkpoint(control_);
    logits_ = session_->feed(std::span(guesses_).first(count), count, control_);
  }

  size_t draft() {
    const ModelInfo& info = session_->model().info();
    // Guesses must not make a short sequence a long one, which would change the logits before them.
    const size_t limit =
        writer_.size() <= info.longest_short ? std::min(info.context, info.longest_short) : info.context;
    const auto room = std::span(guesses_).subspan(
        1, std::min({guesses_.size() - 1, limit - writer_.size(), max_tokens_ - generated_tokens() - 1}));
    history_.insert(history_.end(), session_->tokens().begin() + std::ssize(history_), session_->tokens().end());
    history_.push_back(last_);
    const auto guessed = room.first(room.empty() ? 0 : std::min(room.size(), drafter_(history_, room)));
    const auto foreign = std::ranges::find_if(
        guessed, [&](Token token) { return token < 0 || std::cmp_greater_equal(token, info.vocabulary); });
    const auto count = static_cast<size_t>(foreign - guessed.begin());
    drafted_ += count;
    return count;
  }

  Session* session_;
  detail::Writer writer_;
  Control control_;
  size_t max_tokens_;
  Drafter drafter_;
  std::vector<Token> guesses_, history_;  // the last token and then the draft; all the tokens before the draft
  Message* transcript_;
  Rows logits_;  // for the next token, and then for those after each guess
  size_t drafted_ = 0, accepted_ = 0;
  Token last_ = 0;
};

/// Continues `prompt`, which is plain text: no chat template, and no control tokens but the BOS that the model expects.
inline Generation generate(Session& session, std::string_view prompt, const GenerateOptions& options = {}) {
  return {session, Prompt{session.model().tokenizer().encode(prompt, {.add_bos = true})}, options};
}

}  // namespace tfx
