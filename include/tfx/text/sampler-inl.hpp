#pragma once

#include <algorithm>
#include <cmath>
#include <random>

#include "tfx/core/error.hpp"
#include "tfx/text/sampler.hpp"

namespace tfx {

TFX_INLINE Sampler::Sampler(const Sampling& settings)
    : settings_(settings), random_(settings.seed ? *settings.seed : std::random_device{}()) {
  const auto require = [](std::string_view name, float value, bool holds, std::string_view range) {
    if (!holds || !std::isfinite(value)) {
      throw Error(ErrorCode::invalid_argument, "{} must be {}, not {}", name, range, value);
    }
  };
  require("the temperature", settings.temperature, settings.temperature >= 0, "0 or more");
  require("top-p", settings.top_p, settings.top_p >= 0 && settings.top_p <= 1, "between 0 and 1");
  require("min-p", settings.min_p, settings.min_p >= 0 && settings.min_p <= 1, "between 0 and 1");
  require("the repeat penalty", settings.repeat_penalty, settings.repeat_penalty > 0, "above 0");
  require("the frequency penalty", settings.frequency_penalty, true, "finite");
  require("the presence penalty", settings.presence_penalty, true, "finite");
}

TFX_INLINE Token Sampler::sample(std::span<const float> logits, std::span<const Token> history) {
  const size_t count = settings_.temperature == 0 ? 1
                       : settings_.top_k == 0     ? logits.size()
                                                  : std::min(settings_.top_k, logits.size());
  gather_best(penalized(logits, history), count);
  if (candidates_.empty()) {
    throw Error(ErrorCode::invalid_argument, "no token can be sampled: no logit is a number above -infinity");
  }
  const float best = candidates_[0].value;
  if (count == 1 || std::isinf(best)) return candidates_[0].token;
  cut_tail();

  double total = 0;
  for (Candidate& candidate : candidates_) {
    total += candidate.value = std::exp((candidate.value - best) / settings_.temperature);
  }
  double rest = uniform() * total;
  for (const Candidate& candidate : candidates_) {
    rest -= candidate.value;
    if (rest < 0) return candidate.token;
  }
  return candidates_[0].token;
}

TFX_INLINE std::span<const float> Sampler::penalized(std::span<const float> logits, std::span<const Token> history) {
  if (settings_.repeat_penalty == 1 && settings_.frequency_penalty == 0 && settings_.presence_penalty == 0) {
    return logits;
  }
  logits_.assign(logits.begin(), logits.end());
  recent_.reserve(std::min(settings_.penalty_window, logits.size()));
  recent_.assign(history.end() - static_cast<ptrdiff_t>(std::min(history.size(), settings_.penalty_window)),
                 history.end());
  std::ranges::sort(recent_);
  for (auto run = recent_.begin(), end = run; run != recent_.end(); run = end) {
    end = std::upper_bound(run, recent_.end(), *run);
    if (*run < 0 || std::cmp_greater_equal(*run, logits.size())) continue;
    float& logit = logits_[static_cast<size_t>(*run)];
    logit = logit > 0 ? logit / settings_.repeat_penalty : logit * settings_.repeat_penalty;
    logit -= static_cast<float>(end - run) * settings_.frequency_penalty + settings_.presence_penalty;
  }
  return logits_;
}

/// Leaves the best `count` tokens in order. One pass keeps those above a bar, which rises whenever they overflow.
TFX_INLINE void Sampler::gather_best(std::span<const float> logits, size_t count) {
  const auto better = [](const Candidate& a, const Candidate& b) {
    return a.value != b.value ? a.value > b.value : a.token < b.token;
  };
  const auto trim = [&] {
    std::ranges::nth_element(candidates_, candidates_.begin() + static_cast<ptrdiff_t>(count - 1), better);
    candidates_.resize(count);
    return candidates_.back().value;
  };
  candidates_.clear();
  candidates_.reserve(std::min(2 * count, logits.size()));
  float bar = -HUGE_VALF;
  for (size_t i = 0; i < logits.size(); ++i) {
    if (!(logits[i] > bar)) continue;
    candidates_.push_back({logits[i], static_cast<Token>(i)});
    if (candidates_.size() == 2 * count) bar = trim();
  }
  if (candidates_.size() > count) trim();
  std::ranges::sort(candidates_, better);
}

TFX_INLINE void Sampler::cut_tail() {
  const auto relative = [best = candidates_[0].value](const Candidate& candidate) {
    return std::exp(candidate.value - best);
  };
  double total = 0;
  for (const Candidate& candidate : candidates_) total += relative(candidate);
  size_t kept = 1;
  for (double mass = 1; kept < candidates_.size() && mass < settings_.top_p * total; ++kept) {
    if (relative(candidates_[kept]) < settings_.min_p) break;
    mass += relative(candidates_[kept]);
  }
  candidates_.resize(kept);
}

/// SplitMix64, because the standard's distributions differ from one library to the next.
TFX_INLINE double Sampler::uniform() {
  uint64_t bits = random_ += 0x9E3779B97F4A7C15U;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9U;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBU;
  return static_cast<double>((bits ^ (bits >> 31)) >> 11) * 0x1p-53;
}

}  // namespace tfx
