#pragma once

#include <algorithm>
#include <cmath>
#include <optional>

#include "tfx/text/sampling/logit_vectors.hpp"

namespace tfx::detail {

/// The softmax of some candidates before it is normalised: the best one has the weight 1.
///
/// `of` and `total` define which token is sampled. Estimates are several times as fast, and stand in for them wherever
/// their error cannot change the outcome.
class SoftmaxWeights {
 public:
  /// A bound on the error of an estimate, as a share of the total.
  static constexpr double estimate_error = 1e-6;

  explicit SoftmaxWeights(std::span<const Candidates::Entry> entries) : entries_(entries) {
    for_each_above(entries, best_, [&](size_t i) { best_ = std::max(best_, entries[i].logit); });
  }

  float best() const { return best_; }
  float of(const Candidates::Entry& entry) const {
    return !(entry.logit > -HUGE_VALF) ? 0 : entry.logit == best_ ? 1 : std::exp(entry.logit - best_);
  }
  double total() const {
    double sum = 0;
    for (const Candidates::Entry& entry : entries_) sum += of(entry);
    return sum;
  }

  double estimated_total() const { return estimated_sum(entries_); }

  /// Returns the first entry at which the sum of the weights passes `share` of the total. Rounding may leave none.
  const Candidates::Entry* find_quantile(double share) const {
    if (const Candidates::Entry* sure = estimate_quantile(share)) return sure;
    double rest = share * total();
    for (const Candidates::Entry& entry : entries_) {
      rest -= of(entry);
      if (rest < 0) return &entry;
    }
    return nullptr;
  }

 private:
  double estimated_sum(std::span<const Candidates::Entry> entries) const {
    using Sums = double __attribute__((vector_size(16)));
    Sums sums{};
    for (; entries.size() >= 4 && std::isfinite(best_); entries = entries.subspan(4)) {
      const Logits4 weights = rough_exp(load_logits(entries.data()) - best_);
      sums += Sums{weights[0], weights[1]} + Sums{weights[2], weights[3]};
    }
    for (const Candidates::Entry& entry : entries) sums[0] += of(entry);
    return sums[0] + sums[1];
  }

  /// Returns null if the quantile is too near the edge of an entry to tell.
  const Candidates::Entry* estimate_quantile(double share) const {
    std::array<double, 256> sums{};
    if (entries_.size() < sums.size()) return nullptr;
    const size_t block = round_up(ceil_div(entries_.size(), sums.size()), 4), blocks = ceil_div(entries_.size(), block);
    double all = 0;
    for (size_t b = 0; b < blocks; ++b) {
      all += sums[b] = estimated_sum(entries_.subspan(b * block, std::min(block, entries_.size() - b * block)));
    }
    double rest = share * all;
    size_t skipped = 0;
    for (; skipped + 1 < blocks && rest >= sums[skipped]; ++skipped) rest -= sums[skipped];
    // The error is that of the weights before the entry times 1 - share, plus that of the others times share.
    const double margin = estimate_error * all;
    for (const Candidates::Entry& entry : entries_.subspan(skipped * block)) {
      const double after = rest - of(entry);
      if (after < 0) return rest > margin && after < -margin ? &entry : nullptr;
      rest = after;
    }
    return nullptr;
  }

  std::span<const Candidates::Entry> entries_;
  float best_ = -HUGE_VALF;
};

}  // namespace tfx::detail
