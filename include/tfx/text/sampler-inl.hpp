#pragma once

#include <random>

#include "tfx/core/error.hpp"
#include "tfx/text/sampler.hpp"
#include "tfx/text/sampling/softmax_weights.hpp"

namespace tfx {

TFX_INLINE Sampler::Sampler(const Sampling& settings) try
    : stages_(settings.stages), random_(settings.seed ? *settings.seed : std::random_device{}()) {
  const size_t top_k = settings.temperature == 0 ? 1 : size_t{settings.top_k};
  const bool penalises =
      settings.repeat_penalty != 1 || settings.frequency_penalty != 0 || settings.presence_penalty != 0;
  if (top_k != 0 && stages_.empty() && !penalises) reach_ = top_k;
  stages_.insert(stages_.end(), {stage::penalties(settings.penalty_window, settings.repeat_penalty,
                                                  settings.frequency_penalty, settings.presence_penalty),
                                 stage::top_k(top_k), detail::top_p_and_min_p(settings.top_p, settings.min_p),
                                 stage::temperature(settings.temperature)});
}
TFX_CATCH_OUT_OF_MEMORY

TFX_INLINE Token Sampler::sample(std::span<const float> logits, std::span<const Token> history, TokenMask allowed) try {
  candidates_.unread_ = allowed.empty() ? logits : logits.first(std::min(logits.size(), 64 * allowed.size()));
  candidates_.mask_ = allowed;
  candidates_.history_ = history;
  candidates_.entries_.clear();
  for (const SamplingStage& stage : stages_) stage(candidates_);

  const detail::SoftmaxWeights weights(candidates_.all());
  if (weights.best() == -HUGE_VALF) {
    throw Error(ErrorCode::invalid_argument, "no token can be sampled: no logit is a number above -infinity");
  }
  const Candidates::Entry* drawn = weights.find_quantile(uniform());
  return drawn != nullptr ? drawn->token : candidates_.keep_best(1)[0].token;
}
TFX_CATCH_OUT_OF_MEMORY

/// Draws from SplitMix64, because the standard's distributions differ from one library to the next.
TFX_INLINE double Sampler::uniform() {
  uint64_t bits = random_ += 0x9E3779B97F4A7C15U;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9U;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBU;
  return static_cast<double>((bits ^ (bits >> 31)) >> 11) * 0x1p-53;
}

TFX_INLINE Logprobs Logprobs::of(std::span<const float> logits, Token token, size_t alternatives) {
  if (static_cast<size_t>(token) >= logits.size()) {
    throw Error(ErrorCode::invalid_argument, "the token {} is out of range: there are {} logits", token, logits.size());
  }
  Candidates candidates;
  candidates.unread_ = logits;
  const detail::SoftmaxWeights weights(candidates.all());
  const auto log_total = static_cast<float>(std::log(weights.total()));
  Logprobs result{{token, logits[static_cast<size_t>(token)] - weights.best() - log_total}, {}};
  for (const auto& [other, logit] : candidates.keep_best(alternatives)) {
    result.best.push_back({other, logit - weights.best() - log_total});
  }
  return result;
}

}  // namespace tfx
