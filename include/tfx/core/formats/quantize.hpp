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

/// The nearest level of a coding, but never -128.
template <Coding coding>
float nearest_level(float value) {
  constexpr int low = std::max(coding.lowest(), -127), high = coding.highest();
  return static_cast<float>(nearest(value, low, high));
}

inline float inverse_or_zero(float value) { return value == 0 ? 0 : 1 / value; }

/// The numbers of levels that `fit_group` adds to a group's range. Their counts are multiples of a vector's lanes.
inline constexpr std::array<float, 12> few_stretches{0, -0.25F, 0.25F, -0.5F, 0.5F, -0.75F, 0.75F, -1, 1};
inline constexpr std::array<float, 20> many_stretches{0,      -0.1F, 0.1F,  -0.2F, 0.2F,   -0.3F, 0.3F,
                                                      -0.45F, 0.45F, -0.6F, 0.6F,  -0.75F, 0.75F, -0.9F,
                                                      0.9F,   -1.1F, 1.1F,  -1.3F, 1.3F,   1.6F};

/// Tries grids a little narrower and wider than the values' range, fits each by weighted least squares and keeps the
/// best. Without `given` importances, large weights count for more, because they tend to meet large activations.
template <Coding coding, size_t tries>
Line fit_group(const float* x, const float* given, const std::array<float, tries>& stretches) {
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

  constexpr auto lowest = static_cast<float>(coding.lowest()), highest = static_cast<float>(coding.highest());
  // The innermost loops run over the grids, so that they vectorise without reordering a sum.
  std::array<float, tries> levels_per_unit{}, sums_l{}, sums_ll{}, sums_lx{};
  for (size_t t = 0; t < tries; ++t) {
    levels_per_unit[t] = coding.minima ? (highest + stretches[t]) * inverse_or_zero(high - low)
                                       : (lowest + stretches[t]) * inverse_or_zero(extreme);
  }
  const float typical = std::sqrt(squares / n), origin = coding.minima ? low : 0;
  double sum = 0, sum_x = 0;
  for (size_t i = 0; i < n; ++i) {
    const float value = x[i], importance = given != nullptr ? given[i] : typical + std::abs(value);
    sum += importance;
    sum_x += importance * value;
    for (size_t t = 0; t < tries; ++t) {
      const float l = nearest_level<coding>((value - origin) * levels_per_unit[t]);
      sums_l[t] += importance * l;
      sums_ll[t] += importance * l * l;
      sums_lx[t] += importance * l * value;
    }
  }

  Line best;
  double best_gain = 0;  // the weighted sum of squares that a line explains
  for (size_t t = 0; t < tries; ++t) {
    const float sum_l = sums_l[t], sum_ll = sums_ll[t], sum_lx = sums_lx[t];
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

/// Moves group g's integer scale and minimum to whichever of their neighbours has the least weighted error.
template <Coding coding>
void refine_group(const float* x, const float* importance, size_t g, Codes<coding>& codes) {
  constexpr size_t tries = coding.minima ? 12 : 4;
  constexpr int limit = coding.scale_limit;
  std::array<int, tries> scales{}, minima{};
  std::array<float, tries> steps{}, floors{}, levels_per_unit{}, errors{};
  for (size_t t = 0; t < tries; ++t) {
    constexpr std::array moves{0, -1, 1, 2};
    scales[t] =
        std::clamp(codes.scale[g] + moves[t % 4], coding.minima ? 0 : -limit, coding.minima ? limit : limit - 1);
    minima[t] = std::clamp(codes.minimum[g] + moves[t / 4], 0, limit);
    steps[t] = static_cast<float>(codes.d) * static_cast<float>(scales[t]);
    floors[t] = static_cast<float>(codes.dmin) * static_cast<float>(minima[t]);
    levels_per_unit[t] = inverse_or_zero(steps[t]);
  }
  for (size_t i = g * coding.group; i < (g + 1) * coding.group; ++i) {
    const float value = x[i], weight = importance[i];
    for (size_t t = 0; t < tries; ++t) {
      const float error =
          steps[t] * nearest_level<coding>((value + floors[t]) * levels_per_unit[t]) - floors[t] - value;
      errors[t] += weight * error * error;
    }
  }
  const auto best = static_cast<size_t>(std::ranges::min_element(errors) - errors.begin());
  codes.scale[g] = static_cast<int8_t>(scales[best]);
  codes.minimum[g] = static_cast<uint8_t>(minima[best]);
}

/// `importance`, if there is one, says what the squared error of each weight costs. The search is then wider.
template <Coding coding>
Codes<coding> quantize_block(const float* x, const float* importance = nullptr) {
  static_assert(!coding.has_codebook());
  std::array<Line, coding.groups()> lines;
  Line largest;
  for (size_t g = 0; g < lines.size(); ++g) {
    const size_t first = g * coding.group;
    lines[g] = importance != nullptr ? fit_group<coding>(x + first, importance + first, many_stretches)
                                     : fit_group<coding>(x + first, nullptr, few_stretches);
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
      if (importance != nullptr) refine_group(x, importance, g, codes);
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
