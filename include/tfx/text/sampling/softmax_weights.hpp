#pragma once

#include <algorithm>
#include <cmath>

#include "tfx/text/sampling/candidates.hpp"

namespace tfx::detail {

/// The softmax of some candidates before it is normalised: the best one has the weight 1.
class SoftmaxWeights {
 public:
  explicit SoftmaxWeights(std::span<const Candidates::Entry> entries) : entries_(entries) {
    for (const Candidates::Entry& entry : entries) best_ = std::max(best_, entry.logit);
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

 private:
  std::span<const Candidates::Entry> entries_;
  float best_ = -HUGE_VALF;
};

}  // namespace tfx::detail
