#pragma once

#include "tfx/core/error.hpp"
#include "tfx/text/sampling/ranking.hpp"
#include "tfx/text/sampling/sampling_stages.hpp"
#include "tfx/text/sampling/softmax_weights.hpp"

namespace tfx {
namespace detail {

inline void require_setting(std::string_view name, float value, bool holds, std::string_view range) {
  if (!holds || !std::isfinite(value)) {
    throw Error(ErrorCode::invalid_argument, "{} must be {}, not {}", name, range, value);
  }
}

/// Keeps the fewest of the best candidates that have `mass` of the weight, and none whose logit is below `floor`.
inline void keep_mass(Candidates& candidates, const SoftmaxWeights& weights, float mass, float floor) {
  const std::span<const Candidates::Entry> all = candidates.all();
  const double estimate = weights.estimated_total(), margin = SoftmaxWeights::estimate_error * estimate;
  // All the tokens below this together are less than the tail, so they need no sorting.
  const double tail = std::log((1 - mass) * (estimate - margin) / static_cast<double>(all.size()));
  const auto least = static_cast<float>(weights.best() + std::min(0.0, tail));
  const std::span<const Candidates::Entry> sorted =
      Ranking::list(candidates, std::max(floor, std::nextafter(least, -HUGE_VALF)));

  size_t kept = 1;
  double sum = 1;
  const auto keep_until = [&](double total) {
    for (; kept < sorted.size() && sum < mass * total; ++kept) sum += weights.of(sorted[kept]);
  };
  keep_until(estimate - margin);
  if (kept < sorted.size() && sum < mass * (estimate + margin)) keep_until(weights.total());
  Ranking::keep(candidates, std::min(kept, sorted.size()));
}

TFX_INLINE SamplingStage top_p_and_min_p(float mass, float share) {
  require_setting("top-p", mass, mass >= 0 && mass <= 1, "between 0 and 1");
  require_setting("min-p", share, share >= 0 && share <= 1, "between 0 and 1");
  return [=](Candidates& candidates) {
    if (mass == 1 && share == 0) return;
    const SoftmaxWeights weights(candidates.all());
    const float floor = share == 0 ? -HUGE_VALF : weights.best() + std::log(share);
    if (mass == 1) {
      candidates.drop_if([&](const Candidates::Entry& entry) { return entry.logit < floor; });
    } else {
      keep_mass(candidates, weights, mass, floor);
    }
  };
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

TFX_INLINE SamplingStage top_p(float mass) { return detail::top_p_and_min_p(mass, 0); }

TFX_INLINE SamplingStage min_p(float share) { return detail::top_p_and_min_p(1, share); }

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
