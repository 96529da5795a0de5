#pragma once

#include "tfx/runtime/engine/work.hpp"

namespace tfx::detail {

inline bool has_grids(std::span<const Inset> insets) {
  return std::ranges::any_of(insets, [](const Inset& inset) { return inset.columns > 0; });
}

/// Writes the coordinates of a sequence's positions from `first` on. The rows of a grid share their time, and count
/// their lines and columns from it. The text after a grid goes on from the highest coordinate within it.
inline void place_among_grids(std::span<const Inset> insets, size_t first, std::span<Coordinates> out) {
  size_t saved = 0;  // Text has coordinates that are this much below its positions.
  const Inset* next = insets.data();
  for (size_t position = first; Coordinates& place : out) {
    for (; next != insets.data() + insets.size() && next->end() <= position; ++next) {
      if (next->columns == 0) continue;
      saved += next->count - std::max(ceil_div(next->count, next->columns), std::min(next->count, next->columns));
    }
    if (next != insets.data() + insets.size() && next->columns > 0 && next->position <= position) {
      const size_t time = next->position - saved, row = position - next->position;
      place = {static_cast<int32_t>(time), static_cast<int32_t>(time + row / next->columns),
               static_cast<int32_t>(time + row % next->columns), 0};
    } else {
      place.fill(static_cast<int32_t>(position - saved));
    }
    ++position;
  }
}

}  // namespace tfx::detail
