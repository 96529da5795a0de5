#pragma once

#include "tfx/runtime/decoding/generate_options.hpp"
#include "tfx/text/calls/answer_guide.hpp"
#include "tfx/text/calls/call_guide.hpp"
#include "tfx/text/reply_parser.hpp"
#include "tfx/text/sampling/stop_strings.hpp"

namespace tfx::detail {

/// The part of a generation that turns logits into a `Completion`. It samples under the constraints, decodes the
/// tokens, applies the stop strings and the limits, and tells reasoning and tool calls from the text.
class CompletionBuilder {
 public:
  /// Throws if the prompt or the options do not suit the model. With `text_only`, all that is generated is text, even
  /// if the prompt opens a turn.
  CompletionBuilder(const Model& model, const Prompt& prompt, const GenerateOptions& options, bool text_only = false);

  /// Callers may take away the parts that they have read.
  Completion completion;

  bool ended() const { return completion.reason != StopReason::none; }

  /// Samples a token and adds its text. Unless that ends the generation, the next logits must follow the result.
  /// If the logits are a shortlist, `listed` has their tokens.
  Token add_token(std::span<const float> logits, std::span<const Token> history, std::span<const float> listed = {});
  /// How many of the best logits decide the next token, or SIZE_MAX if any may.
  size_t least_shortlist() const;
  /// Adds the text that was held back. It does nothing if the generation has ended already.
  void end(StopReason reason);

 private:
  Token choose(std::span<const float> logits, std::span<const Token> history);
  std::string_view through_stops(std::string_view text);
  /// Returns what the parser gets to see of a token.
  std::string_view spelling(Token token) const;
  void add_text(std::string_view text, bool last);
  void accept_calls(size_t first);
  void look_ahead();

  Tokenizer tokenizer_;
  size_t max_tokens_, max_reasoning_tokens_, context_;
  std::optional<size_t> logprobs_;
  std::function<void(std::string_view)> on_reasoning_;
  Sampler sampler_;
  TextStream stream_;
  StopStrings stops_;
  std::unique_ptr<ReplyParser> parser_;
  CallRules call_rules_;
  std::optional<AnswerGuide> guide_;
  std::optional<CallGuide> call_guide_;
  MarkerGuide closer_;  // This ends reasoning that has reached its limit.
  TokenMask allowed_;
  bool reasoned_last_ = false;  // Only blanks have come since the reasoning.
};

}  // namespace tfx::detail

#ifndef TFX_COMPILED
#include "tfx/runtime/decoding/completion_builder-inl.hpp"
#endif
