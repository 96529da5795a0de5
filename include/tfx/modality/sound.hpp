#pragma once

#include <algorithm>
#include <cmath>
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

}  // namespace detail
}  // namespace tfx
