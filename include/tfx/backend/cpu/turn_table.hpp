#pragma once

#include <cmath>

#include "tfx/backend/cpu/workspace.hpp"

namespace tfx::detail {

/// The cosines and sines of a step's rows, as `Kernels::rotate` reads them. Layers mostly rotate alike, so the table is
/// kept until the positions or the rotation change.
class TurnTable {
 public:
  Rows get(Workspace& workspace, const Rotation& rotation, std::span<const Segment> segments, size_t rows) {
    const size_t pairs = rotation.frequencies.size();
    wanted_.assign(rows, 0);
    for (const Segment& segment : segments) {
      std::iota(wanted_.data() + segment.first_row, wanted_.data() + segment.first_row + segment.rows,
                segment.position);
    }
    if (wanted_ != positions_ || adjacent_ != rotation.adjacent || magnitude_ != rotation.magnitude ||
        !std::ranges::equal(frequencies_, rotation.frequencies)) {
      positions_.clear();  // Stays invalid if anything below throws.
      frequencies_.assign(rotation.frequencies.begin(), rotation.frequencies.end());
      adjacent_ = rotation.adjacent;
      magnitude_ = rotation.magnitude;
      turns_.resize(rows * 4 * pairs);
      workspace.for_rows(rows, 4 * pairs,
                         [&](size_t row, Arena& /*scratch*/) { fill(wanted_[row], turns_.data() + row * 4 * pairs); });
      positions_ = wanted_;
    }
    return {turns_.data(), rows, 4 * pairs, 4 * pairs};
  }

 private:
  void fill(size_t position, float* cosines) const {
    const size_t pairs = frequencies_.size();
    float* sines = cosines + 2 * pairs;
    for (size_t i = 0; i < pairs; ++i) {
      const float angle = static_cast<float>(position) * frequencies_[i];
      const size_t first = adjacent_ ? 2 * i : i, second = adjacent_ ? 2 * i + 1 : i + pairs;
      cosines[first] = cosines[second] = magnitude_ * std::cos(angle);
      sines[second] = magnitude_ * std::sin(angle);
      sines[first] = -sines[second];
    }
  }

  std::vector<size_t> positions_, wanted_;
  std::vector<float> frequencies_, turns_;
  bool adjacent_ = false;
  float magnitude_ = 0;
};

}  // namespace tfx::detail
