#pragma once

#include "tfx/runtime/decoding/drafter.hpp"
#include "tfx/text/calls/call_guide.hpp"
#include "tfx/text/reply_parser.hpp"
#include "tfx/text/sampling/stop_strings.hpp"

namespace tfx {

struct GenerateOptions {
  size_t max_tokens = SIZE_MAX;
  Sampling sampling{};
  /// The text ends before the first of these.
  std::vector<std::string> stop_strings{};
  /// Such as a `Grammar`. If the prompt ends inside `<think>`, it holds from `</think>` on.
  Constraint constraint{};
  /// Records each token's log-probability, and those of this many alternatives.
  std::optional<size_t> logprobs{};
  /// A stop ends the generation with `StopReason::cancelled`. The progress is the prompt's.
  Control control{};
  /// Gets the reasoning piece by piece.
  std::function<void(std::string_view)> on_reasoning{};
  /// Speculative decoding: guesses are checked several to a step. Every token is still sampled from the model's own
  /// logits, so the drafter changes the speed and not the text.
  Drafter drafter{};
  size_t max_draft = 3;
  /// From `strict_calls`. Under a `constraint`, calls are only checked against them.
  CallRules calls{};
};

namespace detail {

/// Turns one generation's logits into its completion, whoever computes them.
class Writer {
 public:
  Writer(const Model& model, const Prompt& prompt, const GenerateOptions& options);

  /// Callers may take away the parts that they have read.
  Completion written;

  bool ended() const { return written.reason != StopReason::none; }
  /// The tokens so far, the prompt's included.
  size_t size() const { return written.prompt_tokens + written.generated_tokens; }

  /// Samples a token and adds its text. Unless that ends the generation, the next logits must follow the result.
  Token write(std::span<const float> logits, std::span<const Token> history);
  void end(StopReason reason);

 private:
  Token choose(std::span<const float> logits, std::span<const Token> history);
  /// What the parser gets to see of a token.
  std::string_view spelling(Token token) const;
  void add_text(std::string_view text, bool last);
  void look_ahead();

  Tokenizer tokenizer_;
  size_t max_tokens_, context_;
  std::optional<size_t> logprobs_;
  std::function<void(std::string_view)> on_reasoning_;
  Sampler sampler_;
  TextStream stream_;
  StopStrings stops_;
  ReplyParser parser_;
  std::unique_ptr<Guide> guide_;
  std::optional<CallGuide> call_guide_;
  TokenMask allowed_;
  std::vector<uint64_t> all_but_ends_;  // while the guide waits for the end of the reasoning
};

}  // namespace detail
}  // namespace tfx

#ifndef TFX_COMPILED
#include "tfx/runtime/decoding/writer-inl.hpp"
#endif
