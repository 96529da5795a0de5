#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <span>
#include <vector>

#include "tfx/core/config.hpp"

namespace tfx::detail {

/// Changes a sound's rate as its samples come, by interpolating with a sinc under a Hann window. The constants are
/// torchaudio's, which the models were trained with.
class SincResampler {
 public:
  SincResampler(size_t old_rate, size_t new_rate)
      : phases_(new_rate / std::gcd(old_rate, new_rate)), stride_(old_rate / std::gcd(old_rate, new_rate)) {
    if (old_rate == new_rate) return;
    constexpr double zero_crossings = 6, rolloff = 0.99;
    const double cutoff = rolloff * static_cast<double>(std::min(phases_, stride_)) / static_cast<double>(stride_);
    reach_ = static_cast<size_t>(std::ceil(zero_crossings / cutoff));
    pending_.resize(reach_);
    filters_.resize(phases_ * taps());
    for (size_t i = 0; i < filters_.size(); ++i) {
      const double lag = static_cast<double>(i / taps() * stride_ % phases_) / static_cast<double>(phases_);
      const double crossings = (static_cast<double>(i % taps()) - static_cast<double>(reach_) - lag) * cutoff;
      const double angle = std::numbers::pi * std::clamp(crossings, -zero_crossings, zero_crossings);
      const double window = std::cos(angle / (2 * zero_crossings));
      filters_[i] = static_cast<float>(cutoff * window * window * (angle == 0 ? 1 : std::sin(angle) / angle));
    }
  }

  /// Appends the samples that these complete.
  void push(std::span<const float> samples, std::vector<float>& out) {
    if (filters_.empty()) return void(out.insert(out.end(), samples.begin(), samples.end()));
    pending_.insert(pending_.end(), samples.begin(), samples.end());
    for (; first_input() + taps() <= pending_.size(); ++made_) {
      const float* filter = &filters_[made_ % phases_ * taps()];
      out.push_back(std::transform_reduce(filter, filter + taps(), &pending_[first_input()], 0.0F));
    }
    const size_t spent = std::min(first_input(), pending_.size());
    pending_.erase(pending_.begin(), pending_.begin() + static_cast<ptrdiff_t>(spent));
    dropped_ += spent;
  }

  /// Appends the last samples, which take silence for what follows.
  void finish(std::vector<float>& out) { push(std::vector<float>(reach_), out); }

 private:
  size_t taps() const { return 2 * reach_ + 1; }
  /// Where in `pending_` the filter of the next output starts.
  size_t first_input() const { return made_ * stride_ / phases_ - dropped_; }

  size_t phases_, stride_;  // The filters repeat after `phases_` outputs, which take `stride_` inputs.
  size_t reach_ = 0, made_ = 0, dropped_ = 0;
  std::vector<float> filters_, pending_;
};

inline std::vector<float> resampled(std::span<const float> samples, size_t old_rate, size_t new_rate) {
  SincResampler resampler(old_rate, new_rate);
  std::vector<float> result;
  resampler.push(samples, result);
  resampler.finish(result);
  return result;
}

}  // namespace tfx::detail
