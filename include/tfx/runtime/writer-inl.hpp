#pragma once

#include "tfx/runtime/writer.hpp"

namespace tfx::detail {

TFX_INLINE Writer::Writer(const Model& model, const Prompt& prompt, const GenerateOptions& options)
    : tokenizer_(model.tokenizer()),
      max_tokens_(options.max_tokens),
      context_(model.info().context),
      logprobs_(options.logprobs),
      on_reasoning_(options.on_reasoning),
      sampler_(options.sampling.or_else(model.info().sampling)),
      stream_(tokenizer_, prompt.opens_turn && !options.constraint),  // A constraint's text must come out as it is.
      stops_(options.stop_strings),
      parser_(prompt),
      guide_(options.constraint ? options.constraint(tokenizer_) : nullptr) {
  if (prompt.tokens.empty()) throw Error(ErrorCode::invalid_argument, "the prompt is empty");
  check_tokens(model.info(), 0, prompt.tokens);
  check_insets(model.info(), prompt.tokens.size(), prompt.insets);
  written.prompt_tokens = prompt.tokens.size();
  if (guide_ && parser_.in_reasoning()) {
    all_but_ends_.resize(ceil_div(tokenizer_.size(), 64));
    for (size_t t = 0; t < tokenizer_.size(); ++t) {
      if (!tokenizer_.is_end(static_cast<Token>(t))) all_but_ends_[t / 64] |= uint64_t{1} << t % 64;
    }
  }
  look_ahead();
}

TFX_INLINE Token Writer::write(std::span<const float> logits, std::span<const Token> history) {
  const Token token = sampler_.sample(logits, history, allowed_);
  if (tokenizer_.is_end(token)) {
    end(StopReason::end_token);
    return token;
  }
  ++written.generated_tokens;
  if (logprobs_) written.logprobs.push_back(Logprobs::of(logits, token, *logprobs_));
  if (guide_ && all_but_ends_.empty()) guide_->accept(token);

  const bool marker =
      std::cmp_less(token, tokenizer_.size()) && tokenizer_.is_control(token) && parser_.reads(tokenizer_.piece(token));
  add_text(stops_.push(marker ? tokenizer_.piece(token) : stream_.push(token)), false);
  stops_.found() ? end(StopReason::stop_string) : look_ahead();
  return token;
}

/// Ends at a limit without waiting for logits that nobody needs.
TFX_INLINE void Writer::look_ahead() {
  if (!parser_.in_reasoning()) all_but_ends_.clear();
  if (guide_) allowed_ = all_but_ends_.empty() ? guide_->allowed() : all_but_ends_;
  if (guide_ && allowed_.empty()) return end(StopReason::end_token);
  if (written.generated_tokens == max_tokens_) return end(StopReason::length);
  if (size() >= context_) end(StopReason::context_full);
}

TFX_INLINE void Writer::end(StopReason reason) {
  if (ended()) return;
  written.reason = reason;
  if (!stops_.found()) add_text(stops_.push(stream_.flush()), false);
  add_text(stops_.rest(), true);
}

TFX_INLINE void Writer::add_text(std::string_view text, bool last) {
  const size_t reasoned = written.reasoning.size();
  parser_.push(text, written);
  if (last) parser_.finish(written);
  if (on_reasoning_ && written.reasoning.size() > reasoned) {
    on_reasoning_(std::string_view(written.reasoning).substr(reasoned));
  }
}

}  // namespace tfx::detail
