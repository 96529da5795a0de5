#pragma once

#include "tfx/runtime/decoding/drafter.hpp"
#include "tfx/runtime/decoding/prompt_lookup.hpp"
#include "tfx/text/calls/call_rules.hpp"
#include "tfx/text/sampler.hpp"

namespace tfx {

/// The settings of one generation.
struct GenerateOptions {
  size_t max_tokens = SIZE_MAX;
  Sampling sampling{};
  /// The text ends before the first of these. Reasoning does not.
  std::vector<std::string> stop_strings{};
  /// A `Grammar` is one. If the prompt or the model opens a `<think>`, it holds from `</think>` on.
  Constraint constraint{};
  /// Records each token's log-probability, and those of this many alternatives.
  std::optional<size_t> logprobs{};
  /// A stop ends the generation with `StopReason::cancelled`. The progress is the prompt's.
  Control control{};
  /// Gets the reasoning piece by piece.
  std::function<void(std::string_view)> on_reasoning{};
  /// Speculative decoding: guesses are checked several to a step. Every token is still sampled from the model's own
  /// logits, so the drafter changes the speed and not the text. Without one, `PromptLookup` is used wherever that
  /// promise holds bit for bit.
  Drafter drafter{};
  /// The most guesses in one step. Up to this, their number follows measured cost and acceptance. 0 turns them off.
  /// Steps also stay within `ModelInfo::exact_rows`.
  size_t max_draft = 32;
  /// Always asks for `max_draft` guesses, so that the steps do not depend on timing.
  bool fixed_draft = false;
  /// `strict_calls` makes these. Under a `constraint`, calls are only checked against them.
  CallRules calls{};
  /// After this many tokens of reasoning, the model is made to close it, and goes on to its answer.
  size_t max_reasoning_tokens = SIZE_MAX;
};

}  // namespace tfx
