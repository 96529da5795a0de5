#pragma once

// The tables from which a short-time Fourier transform and its inverse are made.

#include <array>
#include <cmath>
#include <numbers>
#include <vector>

#include "tfx/core/config.hpp"

namespace tfx::detail {

/// Point `i` of a Hann window that is 0 at 0 and at `period`.
inline double hann(size_t i, size_t period) {
  return 0.5 - 0.5 * std::cos(2 * std::numbers::pi * static_cast<double>(i) / static_cast<double>(period));
}

/// The cosine and the sine of each multiple of a turn's `size`th part.
inline std::vector<std::array<double, 2>> unit_roots(size_t size) {
  std::vector<std::array<double, 2>> roots(size);
  for (size_t i = 0; i < size; ++i) {
    const double angle = 2 * std::numbers::pi * static_cast<double>(i) / static_cast<double>(size);
    roots[i] = {std::cos(angle), std::sin(angle)};
  }
  return roots;
}

}  // namespace tfx::detail
