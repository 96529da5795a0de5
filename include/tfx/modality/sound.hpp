#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <span>
#include <vector>

#include "tfx/core/error.hpp"

namespace tfx {

/// A view of samples between -1 and 1, with the channels of each instant side by side.
struct Sound {
  static constexpr size_t min_sample_rate = 1000, max_sample_rate = 384'000, max_channels = 64;
  static constexpr size_t max_seconds = 600;  ///< An encoder's attention spans the whole clip.

  std::span<const float> samples;
  size_t sample_rate = 16'000, channels = 1;

  /// Throws unless a sound of this many instants is within the limits. Call it before decoding a file.
  static void check_size(size_t instants, size_t sample_rate, size_t channels) {
    if (sample_rate < min_sample_rate || sample_rate > max_sample_rate || channels == 0 || channels > max_channels) {
      throw Error(ErrorCode::invalid_argument, "{} channels at {} Hz are outside the limits: 1 to {}, at {} to {} Hz",
                  channels, sample_rate, max_channels, min_sample_rate, max_sample_rate);
    }
    if (instants * 50 < sample_rate)
      throw Error(ErrorCode::invalid_argument, "the sound is empty, or under 20 ms long");
    if (instants > max_seconds * sample_rate) {
      throw Error(ErrorCode::invalid_argument, "the sound lasts {} s, and the limit is {}", instants / sample_rate,
                  max_seconds);
    }
  }
};

namespace detail {

/// The mean of the channels. Throws if the sound is malformed.
inline std::vector<float> mono(const Sound& sound) {
  const auto& [samples, rate, channels] = sound;
  Sound::check_size(samples.size() / std::max<size_t>(channels, 1), rate, channels);
  if (samples.size() % channels != 0) {
    throw Error(ErrorCode::invalid_argument, "{} samples do not divide among {} channels", samples.size(), channels);
  }
  std::vector<float> mixed(samples.size() / channels);
  for (size_t i = 0; i < mixed.size(); ++i) {
    for (const float sample : samples.subspan(i * channels, channels)) {
      if (!std::isfinite(sample)) throw Error(ErrorCode::invalid_argument, "sample {} is not a finite number", i);
      mixed[i] += sample / static_cast<float>(channels);
    }
  }
  return mixed;
}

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

}  // namespace detail
}  // namespace tfx
