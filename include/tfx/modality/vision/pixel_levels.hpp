#pragma once

#include <array>

#include "tfx/io/checkpoint.hpp"
#include "tfx/modality/image.hpp"
#include "tfx/modality/vision/resize.hpp"

namespace tfx::detail {

/// The value that each byte of each channel is normalised to, by the keys `image_mean` and `image_std`.
class PixelLevels {
 public:
  explicit PixelLevels(const Checkpoint& view) {
    for (size_t channel = 0; channel < Image::channels; ++channel) {
      const float mean = view.metadata.find<float>(view.key("image_mean"), channel).value_or(0.5F);
      const float deviation = view.metadata.find<float>(view.key("image_std"), channel).value_or(0.5F);
      if (!(deviation > 0)) throw Error(ErrorCode::bad_model, "the key '{}' must be above 0", view.key("image_std"));
      for (size_t byte = 0; byte < 256; ++byte) {
        levels_[channel][byte] = (static_cast<float>(byte) / 255 - mean) / deviation;
      }
    }
  }

  /// A `grid` of squares with `side` pixels on a side, one after another. The pixels start at `corner`, and their lines
  /// are `stride` pixels apart.
  std::vector<float> patches(const uint8_t* corner, size_t stride, Extent grid, size_t side) const {
    std::vector<float> values;
    values.reserve(grid.area() * side * side * Image::channels);
    for (size_t patch = 0; patch < grid.area(); ++patch) {
      const size_t top = patch / grid.width * side, left = patch % grid.width * side;
      for (size_t y = top; y < top + side; ++y) {
        const uint8_t* line = corner + (y * stride + left) * Image::channels;
        for (size_t i = 0; i < side * Image::channels; ++i) values.push_back(levels_[i % Image::channels][line[i]]);
      }
    }
    return values;
  }

 private:
  std::array<std::array<float, 256>, Image::channels> levels_{};
};

}  // namespace tfx::detail
