#pragma once

#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

#include "tfx/core/config.hpp"

namespace tfx::detail {

struct Extent {
  size_t width, height;

  size_t area() const { return width * height; }
};

/// Antialiased resampling along one axis, as Pillow and PyTorch do it: pixel centres lie at halves, and the filter
/// widens by as much as the axis shrinks.
class Resampler {
 public:
  Resampler(size_t from, size_t to, bool bicubic) : from_(from) {
    const double scale = static_cast<double>(from) / static_cast<double>(to), widening = std::max(scale, 1.0);
    const double reach = widening * (bicubic ? 2 : 1);
    for (size_t i = 0; i < to; ++i) {
      const double centre = (static_cast<double>(i) + 0.5) * scale;
      Window& window =
          windows_.emplace_back(Window{static_cast<size_t>(std::lround(std::max(0.0, centre - reach))), {}});
      float total = 0;
      for (size_t j = window.first; j < std::min(from, static_cast<size_t>(std::lround(centre + reach))); ++j) {
        const double x = std::abs(static_cast<double>(j) + 0.5 - centre) / widening;
        total += window.weights.emplace_back(bicubic ? cubic(x) : std::max(0.0, 1 - x));
      }
      for (float& weight : window.weights) weight /= total;
    }
  }

  /// `in` is [any][from][inner]. Bytes are rounded.
  template <class T>
  std::vector<T> apply(std::span<const T> in, size_t inner) const {
    std::vector<T> out;
    out.reserve(in.size() / from_ * windows_.size());
    std::vector<float> sums(inner);
    for (size_t line = 0; line < in.size(); line += from_ * inner) {
      for (const auto& [first, weights] : windows_) {
        std::ranges::fill(sums, 0.0F);
        for (const T* source = &in [line + first * inner]; const float weight : weights) {
          for (float& sum : sums) sum += weight * static_cast<float>(*source++);
        }
        for (const float sum : sums)
          out.push_back(static_cast<T>(std::integral<T> ? std::clamp(sum + 0.5F, 0.0F, 255.0F) : sum));
      }
    }
    return out;
  }

 private:
  struct Window {
    size_t first;
    std::vector<float> weights;
  };

  /// The Catmull-Rom kernel.
  static double cubic(double x) {
    return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? ((2.5 - 0.5 * x) * x - 4) * x + 2 : 0;
  }

  size_t from_;
  std::vector<Window> windows_;
};

/// Resizes a grid that has `channels` values at each point.
template <class T>
std::vector<T> resized(std::span<const T> grid, size_t channels, Extent from, Extent to, bool bicubic) {
  const std::vector<T> narrowed = Resampler(from.width, to.width, bicubic).apply(grid, channels);
  return Resampler(from.height, to.height, bicubic).apply<T>(narrowed, to.width * channels);
}

}  // namespace tfx::detail
