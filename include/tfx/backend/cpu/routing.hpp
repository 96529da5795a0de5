#pragma once

#include <cmath>

#include "tfx/backend/cpu/cpu.hpp"

namespace tfx::detail {

/// Fills `best` with the indices of the largest scores, largest first; the lower index wins a tie.
inline void select_best(std::span<const float> scores, std::span<uint32_t> best) {
  size_t held = 0;
  for (uint32_t candidate = 0; candidate < scores.size(); ++candidate) {
    size_t place = held;
    for (; place > 0 && scores[candidate] > scores[best[place - 1]]; --place) {
      if (place < best.size()) best[place] = best[place - 1];
    }
    if (place < best.size()) best[place] = candidate;
    held = std::min(held + 1, best.size());
  }
}

/// Sinks the scores of all experts outside the best groups.
inline void keep_best_groups(const RoutingRule& rule, std::span<float> scores, Arena& scratch) {
  const size_t size = scores.size() / rule.groups;
  const auto group_scores = scratch.take<float>(rule.groups);
  const auto leaders = scratch.take<uint32_t>(std::min(rule.group_score_terms, size));
  for (size_t g = 0; g < rule.groups; ++g) {
    select_best(scores.subspan(g * size, size), leaders);
    group_scores[g] = 0;
    for (const uint32_t leader : leaders) group_scores[g] += scores[g * size + leader];
  }
  const auto ranking = scratch.take<uint32_t>(rule.groups);
  select_best(group_scores, ranking);
  for (const uint32_t g : ranking.subspan(rule.groups_kept)) {
    std::ranges::fill(scores.subspan(g * size, size), -HUGE_VALF);
  }
}

inline void route_row(const RoutingRule& rule, std::span<float> logits, std::span<Choice> out, Arena& scratch) {
  if (rule.sigmoid) {
    for (float& logit : logits) logit = 1 / (1 + std::exp(-logit));
  } else {
    const float peak = std::ranges::max(logits);
    float total = 0;
    for (float& logit : logits) total += logit = std::exp(logit - peak);
    for (float& logit : logits) logit /= total;
  }

  const auto scores = scratch.take<float>(logits.size());
  for (size_t e = 0; e < scores.size(); ++e) scores[e] = logits[e] + (rule.bias.empty() ? 0 : rule.bias[e]);
  if (rule.groups > 1) keep_best_groups(rule, scores, scratch);
  const auto best = scratch.take<uint32_t>(out.size());
  select_best(scores, best);

  float total = 1e-20F;  // Every sigmoid may have underflowed.
  for (const uint32_t expert : best) total += logits[expert];
  const float scale = rule.renormalize ? rule.scale / total : rule.scale;
  for (size_t i = 0; i < out.size(); ++i) out[i] = {best[i], logits[best[i]] * scale};
}

}  // namespace tfx::detail
