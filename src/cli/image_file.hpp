#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace cli {

struct Pixels {
  size_t width = 0, height = 0;
  std::vector<uint8_t> rgb;
};

/// A PNG or JPEG file's picture, upright and with white behind what is transparent.
Pixels decode_image(std::string_view bytes);

}  // namespace cli
