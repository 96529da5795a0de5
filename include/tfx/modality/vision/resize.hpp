#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>
#include <span>
#include <vector>

#include "tfx/core/config.hpp"

namespace tfx::detail {

struct Extent {
  size_t width, height;

  size_t area() const { return width * height; }
};

/// The numbers are Pillow's.
enum class Filter : uint8_t { lanczos = 1, bilinear, bicubic };

/// Antialiased resampling along one axis, as Pillow and PyTorch do it: pixel centres lie at halves, and the filter
/// widens by as much as the axis shrinks.
class Resampler {
 public:
  Resampler(size_t from, size_t to, Filter filter) : from_(from) {
    const double scale = static_cast<double>(from) / static_cast<double>(to), widening = std::max(scale, 1.0);
    const double reach = widening * (filter == Filter::lanczos ? 3 : filter == Filter::bicubic ? 2 : 1);
    for (size_t i = 0; i < to; ++i) {
      const double centre = (static_cast<double>(i) + 0.5) * scale;
      Window& window =
          windows_.emplace_back(Window{static_cast<size_t>(std::lround(std::max(0.0, centre - reach))), {}});
      float total = 0;
      for (size_t j = window.first; j < std::min(from, static_cast<size_t>(std::lround(centre + reach))); ++j) {
        const double x = std::abs(static_cast<double>(j) + 0.5 - centre) / widening;
        total += window.weights.emplace_back(weight_at(filter, x));
      }
      for (float& weight : window.weights) weight /= total;
    }
  }

  /// Makes the resampling that interpolates between two neighbours, and keeps the first and the last point in place.
  static Resampler with_aligned_corners(size_t from, size_t to) {
    Resampler result(from, 0, Filter::bilinear);
    for (size_t i = 0; i < to; ++i) {
      const size_t steps = std::max<size_t>(to - 1, 1), first = i * (from - 1) / steps;
      const float share = static_cast<float>(i * (from - 1) % steps) / static_cast<float>(steps);
      result.windows_.push_back({first, share > 0 ? std::vector{1 - share, share} : std::vector{1.0F}});
    }
    return result;
  }

  /// `in` is [any][from][inner]. Bytes are rounded.
  template <class T>
  std::vector<T> apply(std::span<const T> in, size_t inner) const {
    std::vector<T> out(in.size() / from_ * windows_.size());
    T* next = out.data();
    for (size_t line = 0; line < in.size(); line += from_ * inner) {
      for (const auto& [first, weights] : windows_) {
        for (const T *source = &in [line + first * inner], *end = source + inner; source != end; ++source) {
          float sum = 0;
          for (size_t i = 0; i < weights.size(); ++i) sum += weights[i] * static_cast<float>(source[i * inner]);
          *next++ = static_cast<T>(std::integral<T> ? std::clamp(sum + 0.5F, 0.0F, 255.0F) : sum);
        }
      }
    }
    return out;
  }

 private:
  struct Window {
    size_t first;
    std::vector<float> weights;
  };

  /// The bicubic one is Catmull and Rom's.
  static double weight_at(Filter filter, double x) {
    if (filter == Filter::bilinear) return std::max(0.0, 1 - x);
    if (filter == Filter::bicubic)
      return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? ((2.5 - 0.5 * x) * x - 4) * x + 2 : 0;
    const double angle = std::numbers::pi * x;
    return x == 0 ? 1 : x < 3 ? 3 * std::sin(angle) * std::sin(angle / 3) / (angle * angle) : 0;
  }

  size_t from_;
  std::vector<Window> windows_;
};

/// Resizes a grid that has `channels` values at each point.
template <class T>
std::vector<T> resized(std::span<const T> grid, size_t channels, Extent from, Extent to, Filter filter) {
  std::vector<T> narrowed = from.width == to.width ? std::vector(grid.begin(), grid.end())
                                                   : Resampler(from.width, to.width, filter).apply(grid, channels);
  if (from.height == to.height) return narrowed;
  return Resampler(from.height, to.height, filter).apply<T>(narrowed, to.width * channels);
}

/// Rounds both sides to whole units, with halves going to the even one.
inline Extent in_units(Extent image, size_t unit, size_t least_side) {
  const auto side = [&](size_t pixels) {
    return std::max(
        least_side,
        static_cast<size_t>(std::nearbyint(static_cast<double>(pixels) / static_cast<double>(unit))) * unit);
  };
  return {side(image.width), side(image.height)};
}

/// A size in whole units that has about the shape of the image, and from `least` to `most` pixels.
inline Extent fitted_area(Extent image, size_t unit, size_t least, size_t most, size_t least_side = 0) {
  const Extent nearest = in_units(image, unit, least_side);
  if (nearest.area() >= std::max<size_t>(least, 1) && nearest.area() <= most) return nearest;
  const auto real = [](size_t count) { return static_cast<double>(count); };
  const auto side = [&](size_t pixels) {
    const double units = nearest.area() > most
                             ? std::floor(real(pixels) / std::sqrt(real(image.area()) / real(most)) / real(unit))
                             : std::ceil(real(pixels) * std::sqrt(real(least) / real(image.area())) / real(unit));
    // A mere line would exceed the most.
    return std::max<size_t>(std::min(static_cast<size_t>(units), most / std::max<size_t>(unit * unit, 1)), 1) * unit;
  };
  return {side(image.width), side(image.height)};
}

}  // namespace tfx::detail
