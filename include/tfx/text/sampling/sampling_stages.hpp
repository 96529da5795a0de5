#pragma once

// The built-in stages of sampling. Each throws if a setting is out of range.

#include "tfx/text/sampling/candidates.hpp"

namespace tfx::stage {

/// Adds each entry's `logit` to its token's. -infinity bans the token.
SamplingStage bias(std::vector<Candidates::Entry> biases);

/// Penalises the tokens among the latest `window`. It divides positive logits by `repeat` and multiplies negative ones,
/// then subtracts `frequency` once per occurrence and `presence` once.
SamplingStage penalties(size_t window, float repeat, float frequency, float presence);

/// Keeps the best `count` tokens, or all if that is 0.
SamplingStage top_k(size_t count);
/// Keeps the fewest tokens whose probabilities reach `mass`.
SamplingStage top_p(float mass);
/// Keeps the tokens at least this likely, relative to the best.
SamplingStage min_p(float share);
/// Divides the logits by `value`. A value of 0 keeps only the best token.
SamplingStage temperature(float value);

}  // namespace tfx::stage

namespace tfx::detail {

/// `top_p` and then `min_p` as one stage, which sorts only the tokens that pass both.
SamplingStage top_p_and_min_p(float mass, float share);

}  // namespace tfx::detail

#ifndef TFX_COMPILED
#include "tfx/text/sampling/sampling_stages-inl.hpp"
#endif
