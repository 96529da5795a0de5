#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <vector>

#include "tfx/core/config.hpp"

namespace tfx::detail {

/// Interpolates with a sinc under a Hann window. The constants are torchaudio's, which the models were trained with.
inline std::vector<float> resampled(std::vector<float> samples, size_t old_rate, size_t new_rate) {
  if (old_rate == new_rate) return samples;
  constexpr double zero_crossings = 6, rolloff = 0.99;
  // The filters repeat after `phases` outputs, which take `stride` inputs.
  const size_t phases = new_rate / std::gcd(old_rate, new_rate), stride = old_rate / std::gcd(old_rate, new_rate);
  const double cutoff = rolloff * static_cast<double>(std::min(phases, stride)) / static_cast<double>(stride);
  const auto reach = static_cast<size_t>(std::ceil(zero_crossings / cutoff));
  const size_t taps = 2 * reach + 1;

  std::vector<float> filters(phases * taps);
  for (size_t i = 0; i < filters.size(); ++i) {
    const double lag = static_cast<double>(i / taps * stride % phases) / static_cast<double>(phases);
    const double crossings = (static_cast<double>(i % taps) - static_cast<double>(reach) - lag) * cutoff;
    const double angle = std::numbers::pi * std::clamp(crossings, -zero_crossings, zero_crossings);
    const double window = std::cos(angle / (2 * zero_crossings));
    filters[i] = static_cast<float>(cutoff * window * window * (angle == 0 ? 1 : std::sin(angle) / angle));
  }

  std::vector<float> result(ceil_div(samples.size() * phases, stride));
  samples.insert(samples.begin(), reach, 0);
  samples.insert(samples.end(), reach, 0);
  for (size_t i = 0; i < result.size(); ++i) {
    const float* filter = &filters[i % phases * taps];
    result[i] = std::transform_reduce(filter, filter + taps, &samples[i * stride / phases], 0.0F);
  }
  return result;
}

}  // namespace tfx::detail
