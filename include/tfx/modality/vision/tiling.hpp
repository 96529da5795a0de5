#pragma once

#include <optional>

#include "tfx/io/checkpoint.hpp"
#include "tfx/modality/vision/resize.hpp"

namespace tfx::detail {

/// The sizes at which LFM2-VL looks at an image. The defaults are transformers'; a GGUF file states none of them.
class Tiling {
 public:
  /// `unit` is the side of the square of pixels that becomes one token.
  Tiling(const Metadata& keys, size_t unit) : unit_(unit) {
    const auto read = [&](std::string_view name, size_t& setting, size_t most) {
      const std::string key = fmt::format("config.image_processor.{}", name);
      setting = keys.find<size_t>(key).value_or(setting);
      if (setting == 0 || setting > most)
        throw Error(ErrorCode::bad_model, "the key '{}' must be between 1 and {}", key, most);
    };
    read("max_image_tokens", most_tokens_, 4096);
    read("min_image_tokens", least_tokens_, most_tokens_);
    read("max_tiles", most_tiles_, 64);
    read("min_tiles", least_tiles_, most_tiles_);
    read("tile_size", tile_side_, 64 * unit);
    if (tile_side_ % unit != 0)
      throw Error(ErrorCode::bad_model, "tiles of {} are not whole tokens of {}", tile_side_, unit);
    tolerance_ = keys.find<double>("config.image_processor.max_pixels_tolerance").value_or(tolerance_);
    if (keys.find<bool>("config.image_processor.do_image_splitting") == false) most_tiles_ = 1;
  }

  size_t tile_side() const { return tile_side_; }

  /// The size in pixels of the whole image, as an image of its own or as the thumbnail of its tiles.
  Extent fitted(Extent image) const {
    return fitted_area(image, unit_, least_tokens_ * unit_ * unit_, most_tokens_ * unit_ * unit_, unit_);
  }

  /// The columns and rows of tiles, unless the image is small enough without.
  std::optional<Extent> grid(Extent image, size_t patch_side) const {
    if (most_tiles_ == 1 ||
        real(in_units(image, unit_, patch_side).area()) <= real(most_tokens_ * unit_ * unit_) * tolerance_) {
      return std::nullopt;
    }
    Extent best{1, 1};
    double least_error = HUGE_VAL;
    for (size_t tiles = least_tiles_; tiles <= most_tiles_; ++tiles) {
      for (size_t columns = 1; columns <= tiles; ++columns) {
        if (tiles % columns != 0) continue;
        const double error = std::abs(real(image.width) / real(image.height) - real(columns) / real(tiles / columns));
        if (error < least_error || (error == least_error && 2 * image.area() > tiles * tile_side_ * tile_side_)) {
          best = {columns, tiles / columns};
          least_error = error;
        }
      }
    }
    return best;
  }

 private:
  static double real(size_t count) { return static_cast<double>(count); }

  size_t unit_, least_tokens_ = 64, most_tokens_ = 256, least_tiles_ = 2, most_tiles_ = 10, tile_side_ = 512;
  double tolerance_ = 2;
};

}  // namespace tfx::detail
