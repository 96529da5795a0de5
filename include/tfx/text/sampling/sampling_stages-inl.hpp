#pragma once

#include "tfx/core/error.hpp"
#include "tfx/text/sampling/sampling_stages.hpp"
#include "tfx/text/sampling/softmax_weights.hpp"

namespace tfx {
namespace detail {

inline void require_setting(std::string_view name, float value, bool holds, std::string_view range) {
  if (!holds || !std::isfinite(value)) {
    throw Error(ErrorCode::invalid_argument, "{} must be {}, not {}", name, range, value);
  }
}

}  // namespace detail

namespace stage {

TFX_INLINE SamplingStage bias(std::vector<Candidates::Entry> biases) {
  for (const auto& [token, amount] : biases) {
    if (amount != -HUGE_VALF) detail::require_setting("a logit bias", amount, true, "finite or -infinity");
  }
  return [biases = std::move(biases)](Candidates& candidates) {
    for (const auto& [token, amount] : biases) {
      if (float* logit = candidates.find(token)) *logit += amount;
    }
  };
}

TFX_INLINE SamplingStage penalties(size_t window, float repeat, float frequency, float presence) {
  detail::require_setting("the repeat penalty", repeat, repeat > 0, "above 0");
  detail::require_setting("the frequency penalty", frequency, true, "finite");
  detail::require_setting("the presence penalty", presence, true, "finite");
  return [=, recent = std::vector<Token>()](Candidates& candidates) mutable {
    if (repeat == 1 && frequency == 0 && presence == 0) return;
    const auto counted = candidates.history().last(std::min(candidates.history().size(), window));
    recent.reserve(std::min(window, candidates.all().size()));
    recent.assign(counted.begin(), counted.end());
    std::ranges::sort(recent);
    for (auto run = recent.begin(), end = run; run != recent.end(); run = end) {
      end = std::upper_bound(run, recent.end(), *run);
      float* logit = candidates.find(*run);
      if (logit == nullptr) continue;
      *logit = *logit > 0 ? *logit / repeat : *logit * repeat;
      *logit -= static_cast<float>(end - run) * frequency + presence;
    }
  };
}

TFX_INLINE SamplingStage top_k(size_t count) {
  return [=](Candidates& candidates) {
    if (count != 0) candidates.keep_best(count);
  };
}

TFX_INLINE SamplingStage top_p(float mass) {
  detail::require_setting("top-p", mass, mass >= 0 && mass <= 1, "between 0 and 1");
  return [=](Candidates& candidates) {
    if (mass == 1) return;
    const detail::SoftmaxWeights weights(candidates.all());
    const double total = weights.total();
    // All the tokens below this together are less than the tail, so they need no sorting.
    const double least = std::min(0.0, std::log((1 - mass) * total / static_cast<double>(candidates.all().size())));
    candidates.drop_if([&](const Candidates::Entry& entry) { return entry.logit < weights.best() + least; });
    const auto sorted = candidates.keep_best(SIZE_MAX);
    size_t kept = 1;
    for (double sum = 1; kept < sorted.size() && sum < mass * total; ++kept) sum += weights.of(sorted[kept]);
    candidates.keep_best(kept);
  };
}

TFX_INLINE SamplingStage min_p(float share) {
  detail::require_setting("min-p", share, share >= 0 && share <= 1, "between 0 and 1");
  return [=](Candidates& candidates) {
    if (share == 0) return;
    const float least = detail::SoftmaxWeights(candidates.all()).best() + std::log(share);
    candidates.drop_if([&](const Candidates::Entry& entry) { return entry.logit < least; });
  };
}

TFX_INLINE SamplingStage temperature(float value) {
  detail::require_setting("the temperature", value, value >= 0, "0 or more");
  if (value == 0) return top_k(1);
  return [=](Candidates& candidates) {
    const float best =
        detail::SoftmaxWeights(candidates.all()).best();  // Taken off first, so that no quotient overflows.
    if (std::isinf(best)) return;
    for (Candidates::Entry& entry : candidates.all()) entry.logit = (entry.logit - best) / value;
  };
}

}  // namespace stage
}  // namespace tfx
