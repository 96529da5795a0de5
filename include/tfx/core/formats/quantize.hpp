#pragma once

// Chooses the codes for a block of floats, for any `Coding` without a codebook.

#include <cmath>
#include <limits>

#include "tfx/core/formats/codes.hpp"

namespace tfx::detail {

/// A linear fit, which approximates a group's weights by `step * level - floor`.
struct Line {
  float step = 0, floor = 0;
};

/// Rounds `value` into [low, high]. NaN becomes `low`.
inline int nearest(float value, int low, int high) {
  const float above_low = std::min(std::max(0.0F, value - static_cast<float>(low)), static_cast<float>(high - low));
  return static_cast<int>(above_low + 0.5F) + low;  // NOLINT(bugprone-incorrect-roundings): never negative
}

inline float inverse_or_zero(float value) { return value == 0 ? 0 : 1 / value; }

/// Tries grids a little narrower and wider than the values' range, fits each by weighted least squares and keeps the
/// best. Large weights count for more, because they tend to meet large activations.
template <Coding coding>
Line fit_group(const float* x) {
  constexpr size_t n = coding.group;
  float low = 0, high = 0, squares = 0;
  for (size_t i = 0; i < n; ++i) {
    low = std::min(low, x[i]);
    high = std::max(high, x[i]);
    squares += x[i] * x[i];
  }
  const float extreme = high > -low ? high : low;
  // Eight bits gain nothing from a search, and other engines' kernels expect no level of -128.
  if constexpr (coding.bits == 8) return {std::abs(extreme) / 127, 0};

  const float typical = std::sqrt(squares / n);
  std::array<float, n> importance{};
  double sum = 0, sum_x = 0;
  for (size_t i = 0; i < n; ++i) {
    importance[i] = typical + std::abs(x[i]);
    sum += importance[i];
    sum_x += importance[i] * x[i];
  }

  Line best;
  double best_gain = 0;  // the weighted sum of squares that a line explains
  for (const float stretch : {0.0F, -0.25F, 0.25F, -0.5F, 0.5F, -0.75F, 0.75F, -1.0F, 1.0F}) {
    const float levels_per_unit = coding.minima ? (coding.highest() + stretch) * inverse_or_zero(high - low)
                                                : (coding.lowest() + stretch) * inverse_or_zero(extreme);
    const float origin = coding.minima ? low : 0;
    float sum_l = 0, sum_ll = 0, sum_lx = 0;
    for (size_t i = 0; i < n; ++i) {
      const auto l = static_cast<float>(nearest((x[i] - origin) * levels_per_unit, coding.lowest(), coding.highest()));
      sum_l += importance[i] * l;
      sum_ll += importance[i] * l * l;
      sum_lx += importance[i] * l * x[i];
    }
    double floor = 0;
    if constexpr (coding.minima) {
      const double spread = sum * sum_ll - double{sum_l} * sum_l;
      floor = spread > 0 ? std::max(0.0, (double{sum_l} * sum_lx - sum_ll * sum_x) / spread) : -low;
    }
    const double step = sum_ll > 0 ? (sum_lx + floor * sum_l) / sum_ll : 0;
    const double gain = step * sum_lx - floor * sum_x;
    if (gain > best_gain) {
      best_gain = gain;
      best = {static_cast<float>(step), static_cast<float>(floor)};
    }
  }
  return best;
}

template <Coding coding>
Codes<coding> quantize_block(const float* x) {
  static_assert(!coding.has_codebook());
  std::array<Line, coding.groups()> lines;
  Line largest;
  for (size_t g = 0; g < lines.size(); ++g) {
    lines[g] = fit_group<coding>(x + g * coding.group);
    if (std::abs(lines[g].step) > std::abs(largest.step)) largest.step = lines[g].step;
    largest.floor = std::max(largest.floor, lines[g].floor);
  }

  // Signed scales reach one further below zero than above, so the largest step takes the negative end.
  constexpr int limit = coding.scale_limit;
  constexpr bool signed_scales = !coding.minima && coding.groups() > 1;
  Codes<coding> codes;
  codes.d = Half::from(largest.step / (signed_scales ? -limit : limit));
  codes.dmin = Half::from(largest.floor / limit);
  const auto d = static_cast<float>(codes.d);
  const auto dmin = static_cast<float>(codes.dmin);

  for (size_t g = 0; g < lines.size(); ++g) {
    if constexpr (coding.groups() > 1) {
      const float scale = lines[g].step * inverse_or_zero(d);
      codes.scale[g] =
          static_cast<int8_t>(signed_scales ? nearest(scale, -limit, limit - 1) : nearest(scale, 0, limit));
      codes.minimum[g] = static_cast<uint8_t>(nearest(lines[g].floor * inverse_or_zero(dmin), 0, limit));
    }
    const float levels_per_unit = inverse_or_zero(d * static_cast<float>(codes.scale[g]));
    const float floor = dmin * static_cast<float>(codes.minimum[g]);
    constexpr int lowest = std::max(coding.lowest(), -127);
    for (size_t i = g * coding.group; i < (g + 1) * coding.group; ++i) {
      codes.code[i] =
          static_cast<uint8_t>(nearest((x[i] + floor) * levels_per_unit, lowest, coding.highest()) + coding.zero);
    }
  }
  return codes;
}

}  // namespace tfx::detail
