#pragma once

#include <algorithm>
#include <cmath>
#include <functional>
#include <span>
#include <vector>

#include "tfx/core/error.hpp"

namespace tfx {

/// A view of samples between -1 and 1, with the channels of each instant side by side.
struct Sound {
  static constexpr size_t min_sample_rate = 1000, max_sample_rate = 384'000, max_channels = 64;
  static constexpr size_t max_seconds = 600;  ///< for an `Encoder`, whose attention spans the whole clip

  std::span<const float> samples;
  size_t sample_rate = 16'000, channels = 1;

  /// Throws unless the rate and the number of channels are within the limits.
  static void check_format(size_t sample_rate, size_t channels) {
    if (sample_rate < min_sample_rate || sample_rate > max_sample_rate || channels == 0 || channels > max_channels) {
      throw Error(ErrorCode::invalid_argument, "{} channels at {} Hz are outside the limits: 1 to {}, at {} to {} Hz",
                  channels, sample_rate, max_channels, min_sample_rate, max_sample_rate);
    }
  }

  /// Throws unless an `Encoder` takes a sound of this many instants. Call it before decoding a file.
  static void check_size(size_t instants, size_t sample_rate, size_t channels) {
    check_format(sample_rate, channels);
    if (instants * 50 < sample_rate)
      throw Error(ErrorCode::invalid_argument, "the sound is empty, or under 20 ms long");
    if (instants > max_seconds * sample_rate) {
      throw Error(ErrorCode::invalid_argument, "the sound lasts {} s, and the limit is {}", instants / sample_rate,
                  max_seconds);
    }
  }
};

/// A sound that is read a part at a time, so that it may be of any length.
struct SoundSource {
  /// Fills the front of its argument with whole instants, as a `Sound` has them, and returns the number of samples. It
  /// returns 0 at the end.
  std::function<size_t(std::span<float>)> read;
  size_t sample_rate = 16'000, channels = 1;
  size_t instants = 0;  ///< in all, for reports of progress; 0 if that is not known
};

namespace detail {

/// The mean of the channels. `first` is the number of the first instant, for messages.
inline std::vector<float> mixed_down(std::span<const float> samples, size_t channels, size_t first = 0) {
  if (samples.size() % channels != 0) {
    throw Error(ErrorCode::invalid_argument, "{} samples do not divide among {} channels", samples.size(), channels);
  }
  std::vector<float> mixed(samples.size() / channels);
  for (size_t i = 0; i < mixed.size(); ++i) {
    for (const float sample : samples.subspan(i * channels, channels)) {
      if (!std::isfinite(sample))
        throw Error(ErrorCode::invalid_argument, "sample {} is not a finite number", first + i);
      mixed[i] += sample / static_cast<float>(channels);
    }
  }
  return mixed;
}

/// The same for a whole sound. Throws if it is malformed.
inline std::vector<float> mono(const Sound& sound) {
  Sound::check_size(sound.samples.size() / std::max<size_t>(sound.channels, 1), sound.sample_rate, sound.channels);
  return mixed_down(sound.samples, sound.channels);
}

}  // namespace detail
}  // namespace tfx
