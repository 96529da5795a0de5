#pragma once

#include <cmath>

#include "tfx/backend/cpu/cpu.hpp"
#include "tfx/backend/operations/rowwise.hpp"

namespace tfx::detail {

/// The cosines and sines of a step's rows, as `Kernels::rotate` reads them. Layers mostly rotate alike, so the table is
/// kept until the positions or the rotation change.
class TurnTable {
 public:
  template <std::derived_from<PlainSegment> AnySegment>
  Rows get(Cpu& cpu, const Rotation& rotation, std::span<const AnySegment> segments,
           std::span<const Coordinates> coordinates, size_t rows) {
    wanted_.assign(rows, {});
    for (const PlainSegment& segment : segments) {
      for (size_t i = 0, row = segment.first_row; i < segment.rows; ++i, ++row) {
        wanted_[row].coordinates.fill(static_cast<int32_t>(segment.position + i));
        if (!coordinates.empty()) wanted_[row].coordinates = coordinates[row];
        wanted_[row].is_long = segment.is_long;
      }
    }
    return get_wanted(cpu, rotation);
  }

 private:
  struct Place {
    Coordinates coordinates{};
    bool is_long = false;

    bool operator==(const Place&) const = default;
  };

  Rows get_wanted(Cpu& cpu, const Rotation& rotation) {
    const size_t rows = wanted_.size(), pairs = rotation.frequencies.size();
    if (wanted_ != places_ || adjacent_ != rotation.adjacent || magnitude_ != rotation.magnitude ||
        sections_ != rotation.sections || interleaved_ != rotation.interleaved ||
        !std::ranges::equal(frequencies_, rotation.frequencies) ||
        !std::ranges::equal(long_frequencies_, rotation.long_frequencies)) {
      places_.clear();  // The table stays invalid if anything below throws.
      frequencies_.assign(rotation.frequencies.begin(), rotation.frequencies.end());
      long_frequencies_.assign(rotation.long_frequencies.begin(), rotation.long_frequencies.end());
      adjacent_ = rotation.adjacent;
      magnitude_ = rotation.magnitude;
      sections_ = rotation.sections;
      interleaved_ = rotation.interleaved;
      turns_.resize(rows * 4 * pairs);
      cpu.for_rows(rows, 4 * pairs, [&](size_t row, Scratch& /*scratch*/) {
        fill(rotation, wanted_[row], turns_.data() + row * 4 * pairs);
      });
      places_ = wanted_;
    }
    return {turns_.data(), rows, 4 * pairs, 4 * pairs};
  }

  void fill(const Rotation& rotation, const Place& place, float* cosines) const {
    const Vector frequencies = rotation.frequencies_for(place.is_long);
    const size_t pairs = frequencies.size();
    float* sines = cosines + 2 * pairs;
    for (size_t i = 0; i < pairs; ++i) {
      const int32_t coordinate = place.coordinates[rotation.axis_of(static_cast<uint32_t>(i))];
      const float angle = static_cast<float>(coordinate) * frequencies[i];
      const size_t first = adjacent_ ? 2 * i : i, second = adjacent_ ? 2 * i + 1 : i + pairs;
      cosines[first] = cosines[second] = magnitude_ * std::cos(angle);
      sines[second] = magnitude_ * std::sin(angle);
      sines[first] = -sines[second];
    }
  }

  std::vector<Place> places_, wanted_;
  std::vector<float> frequencies_, long_frequencies_, turns_;
  std::array<uint32_t, max_axes> sections_{};
  bool adjacent_ = false, interleaved_ = false;
  float magnitude_ = 0;
};

}  // namespace tfx::detail
