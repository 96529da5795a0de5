#pragma once

#include <random>

#include "tfx/runtime/decoding/completion_builder.hpp"
#include "tfx/runtime/engine/engine.hpp"
#include "tfx/runtime/model_kind.hpp"

namespace tfx::detail {

/// Returns nine letters and digits, as Mistral's templates demand. No seed decides them, so that equal requests differ
/// too.
inline std::string new_call_id() {
  constexpr std::string_view characters = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
  std::random_device device;
  uint64_t bits = std::uniform_int_distribution<uint64_t>()(device);
  std::string id(9, '0');
  for (char& c : id) c = characters[std::exchange(bits, bits / characters.size()) % characters.size()];
  return id;
}

TFX_INLINE CompletionBuilder::CompletionBuilder(const Model& model, const Prompt& prompt,
                                                const GenerateOptions& options, bool text_only)
    : tokenizer_(model.tokenizer()),
      max_tokens_(options.max_tokens),
      max_reasoning_tokens_(options.max_reasoning_tokens),
      context_(model.info().context),
      logprobs_(options.logprobs),
      on_reasoning_(options.on_reasoning),
      sampler_(options.sampling.or_else(model.info().sampling)),
      stream_(tokenizer_, prompt.opens_turn && !options.constraint),  // A constraint's text must come out as it is.
      stops_(options.stop_strings),
      parser_(text_only ? model.reply_parser({}) : model.reply_parser(prompt, options.calls)),
      call_rules_(options.calls),
      closer_(tokenizer_) {
  require_kind(model.info(), ModelKind::language_model);
  if (prompt.tokens.empty()) throw Error(ErrorCode::invalid_argument, "the prompt is empty");
  check_tokens(model.info(), 0, prompt.tokens);
  check_insets(model.info(), prompt.tokens.size(), prompt.insets);
  completion.prompt_tokens = prompt.tokens.size();
  if (std::unique_ptr<Guide> guide = options.constraint ? options.constraint(tokenizer_) : nullptr) {
    guide_.emplace(std::move(guide), options.constraint, tokenizer_, *parser_);
  } else if (options.calls) {
    call_guide_.emplace(options.calls, tokenizer_);
  }
  look_ahead();
}

/// Stop strings are meant for the answer, so they count neither in the reasoning nor in the blanks that follow it.
TFX_INLINE std::string_view CompletionBuilder::through_stops(std::string_view text) {
  reasoned_last_ =
      parser_->in_reasoning() || (guide_ && guide_->waits()) || (reasoned_last_ && strip_left(text).empty());
  return reasoned_last_ ? stops_.pass(text) : stops_.push(text);
}

TFX_INLINE size_t CompletionBuilder::least_shortlist() const {
  return logprobs_ || guide_ || call_guide_ || max_reasoning_tokens_ != SIZE_MAX ? SIZE_MAX : sampler_.reach();
}

TFX_INLINE Token CompletionBuilder::add_token(std::span<const float> logits, std::span<const Token> history,
                                              std::span<const float> listed) {
  const Token drawn = choose(logits, history);
  const Token token = listed.empty() ? drawn : static_cast<Token>(listed[static_cast<size_t>(drawn)]);
  if (tokenizer_.is_end(token)) {
    end(StopReason::end_token);
    return token;
  }
  ++completion.generated_tokens;
  if (parser_->in_reasoning()) ++completion.reasoning_tokens;
  closer_.accept(token);
  if (logprobs_) completion.logprobs.push_back(Logprobs::of(logits, token, *logprobs_));

  const bool marker = !spelling(token).empty() && tokenizer_.is_control(token);
  add_text(through_stops(marker ? spelling(token) : stream_.push(token)), false);
  if (guide_) guide_->accept(token);
  stops_.found() ? end(StopReason::stop_string) : look_ahead();
  return token;
}

/// No mask can foresee a token that both names a strict tool and begins its arguments, so a bad one is drawn again.
TFX_INLINE Token CompletionBuilder::choose(std::span<const float> logits, std::span<const Token> history) {
  // Only a model that would reason by itself gets to, and not one that merely likes the constraint's tokens less.
  if (guide_ && guide_->may_reason()) {
    if (const Token wish = sampler_.sample(logits, history); guide_->opens_reasoning(wish)) return wish;
  }
  Token token = sampler_.sample(logits, history, allowed_);
  if (!call_guide_) return token;
  if (call_guide_->in_call()) {
    call_guide_->accept(token);
    return token;
  }
  std::vector<uint64_t> untried;
  while (!call_guide_->enter(parser_->heads_in(stops_.rest(), spelling(token)), spelling(token))) {
    untried.resize(ceil_div(logits.size(), 64), UINT64_MAX);
    untried[static_cast<size_t>(token) / 64] &= ~(uint64_t{1} << token % 64);
    token = sampler_.sample(logits, history, untried);
  }
  return token;
}

TFX_INLINE std::string_view CompletionBuilder::spelling(Token token) const {
  if (std::cmp_greater_equal(token, tokenizer_.size())) return {};  // Models pad their embeddings.
  const std::string_view piece = tokenizer_.piece(token);
  return !tokenizer_.is_control(token) || parser_->reads(piece) ? piece : "";
}

/// Finds the tokens that may come next. It ends at a limit without waiting for logits that nobody needs.
TFX_INLINE void CompletionBuilder::look_ahead() {
  allowed_ = guide_ ? guide_->allowed() : call_guide_ ? call_guide_->allowed() : TokenMask();
  if (parser_->in_reasoning() && completion.reasoning_tokens >= max_reasoning_tokens_) {
    if (parser_->reasoning_closer().empty()) {
      throw Error(ErrorCode::unsupported, "this family's parser has no marker with which to end the reasoning");
    }
    if (closer_.is_done()) closer_.require(parser_->reasoning_closer());
    allowed_ = closer_.allowed();
  } else {
    closer_.require({});  // The model may have begun the marker itself.
  }
  if (guide_ && allowed_.empty()) return end(StopReason::end_token);
  if (completion.generated_tokens == max_tokens_) return end(StopReason::length);
  if (completion.prompt_tokens + completion.generated_tokens >= context_) end(StopReason::context_full);
}

TFX_INLINE void CompletionBuilder::end(StopReason reason) {
  if (ended()) return;
  completion.reason = reason;
  if (!stops_.found()) add_text(through_stops(stream_.flush()), false);
  completion.stop_string = stops_.match();
  add_text(stops_.rest(), true);
}

TFX_INLINE void CompletionBuilder::add_text(std::string_view text, bool last) {
  const size_t reasoned = completion.reasoning.size(), called = completion.tool_calls.size();
  parser_->push(text, completion);
  if (last) parser_->finish(completion);
  accept_calls(called);
  if (on_reasoning_ && completion.reasoning.size() > reasoned) {
    on_reasoning_(std::string_view(completion.reasoning).substr(reasoned));
  }
}

/// Gives the new calls their ids. A family's parser need not know the rules, so a call that breaks them becomes text
/// here.
TFX_INLINE void CompletionBuilder::accept_calls(size_t first) {
  ToolCall& open = completion.open_call;
  if (!open.name.empty() && open.id.empty()) open.id = new_call_id();
  std::vector<ToolCall>& calls = completion.tool_calls;
  for (auto call = calls.begin() + static_cast<ptrdiff_t>(first); call != calls.end();) {
    if (!call_rules_ || call_rules_->admits(*call)) {
      if (call->id.empty()) call->id = new_call_id();
      ++call;
    } else {
      completion.text += fmt::format("{}({})", call->name, call->arguments);
      call = calls.erase(call);
    }
  }
}

}  // namespace tfx::detail
