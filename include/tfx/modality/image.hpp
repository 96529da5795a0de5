#pragma once

#include <span>

#include "tfx/core/error.hpp"

namespace tfx {

/// A view of pixels: red, green and blue bytes, row by row from the top, without gaps.
struct Image {
  static constexpr size_t channels = 3, max_side = 65535, max_pixels = size_t{1} << 27;

  size_t width = 0, height = 0;
  std::span<const uint8_t> pixels;

  /// Throws if an image of this size is empty or over the limits. A decoder can ask before it takes the memory.
  static void check_size(size_t width, size_t height) {
    if (width == 0 || height == 0) throw Error(ErrorCode::invalid_argument, "the image is empty");
    if (width > max_side || height > max_side || width * height > max_pixels) {
      throw Error(ErrorCode::invalid_argument, "the image is {} x {}; the limits are {} on a side and {} pixels in all",
                  width, height, max_side, max_pixels);
    }
  }

  /// Throws unless the size is within the limits, and is that of the pixels.
  void check() const {
    check_size(width, height);
    if (pixels.size() == width * height * channels) return;
    throw Error(ErrorCode::invalid_argument, "{} bytes are not {} x {} RGB pixels", pixels.size(), width, height);
  }
};

}  // namespace tfx
