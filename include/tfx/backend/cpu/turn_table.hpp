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
    wanted_.assign(rows, {});
    for (const Segment& segment : segments) {
      for (size_t i = 0; i < segment.rows; ++i)
        wanted_[segment.first_row + i] = {segment.position + i, segment.is_long};
    }
    if (wanted_ != places_ || adjacent_ != rotation.adjacent || magnitude_ != rotation.magnitude ||
        !std::ranges::equal(frequencies_, rotation.frequencies) ||
        !std::ranges::equal(long_frequencies_, rotation.long_frequencies)) {
      places_.clear();  // Stays invalid if anything below throws.
      frequencies_.assign(rotation.frequencies.begin(), rotation.frequencies.end());
      long_frequencies_.assign(rotation.long_frequencies.begin(), rotation.long_frequencies.end());
      adjacent_ = rotation.adjacent;
      magnitude_ = rotation.magnitude;
      turns_.resize(rows * 4 * pairs);
      workspace.for_rows(rows, 4 * pairs, [&](size_t row, Arena& /*scratch*/) {
        fill(wanted_[row].position, rotation.frequencies_for(wanted_[row].is_long), turns_.data() + row * 4 * pairs);
      });
      places_ = wanted_;
    }
    return {turns_.data(), rows, 4 * pairs, 4 * pairs};
  }

 private:
  struct Place {
    size_t position = 0;
    bool is_long = false;

    bool operator==(const Place&) const = default;
  };

  void fill(size_t position, Vector frequencies, float* cosines) const {
    const size_t pairs = frequencies.size();
    float* sines = cosines + 2 * pairs;
    for (size_t i = 0; i < pairs; ++i) {
      const float angle = static_cast<float>(position) * frequencies[i];
      const size_t first = adjacent_ ? 2 * i : i, second = adjacent_ ? 2 * i + 1 : i + pairs;
      cosines[first] = cosines[second] = magnitude_ * std::cos(angle);
      sines[second] = magnitude_ * std::sin(angle);
      sines[first] = -sines[second];
    }
  }

  std::vector<Place> places_, wanted_;
  std::vector<float> frequencies_, long_frequencies_, turns_;
  bool adjacent_ = false;
  float magnitude_ = 0;
};

}  // namespace tfx::detail
