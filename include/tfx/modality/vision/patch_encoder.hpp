#pragma once

#include "tfx/modality/common/side_model.hpp"
#include "tfx/modality/vision/pixel_levels.hpp"
#include "tfx/modality/vision/siglip.hpp"

namespace tfx::detail {

/// An image that owns its pixels.
struct Picture {
  Extent size;
  std::vector<uint8_t> pixels;
};

/// A vision network, with what it takes to turn pixels into its patches.
class PatchEncoder {
 public:
  /// `usual` is the filter of a model whose settings name none.
  PatchEncoder(SideModel network, const Checkpoint& view, Filter usual)
      : network_(std::move(network)),
        levels_(view),
        patch_side_(view.metadata.get<size_t>(view.key("patch_size"))),
        filter_(load_filter(view, usual)) {}

  size_t patch_side() const { return patch_side_; }
  Engine make_engine() const { return network_.make_engine(); }

  Picture resize(const Image& image, Extent size) const {
    return {size, resized(image.pixels, Image::channels, {image.width, image.height}, size, filter_)};
  }
  Picture resize(const Picture& picture, Extent size) const {
    return resize(Image{picture.size.width, picture.size.height, picture.pixels}, size);
  }

  /// Encodes the part of a picture that has this size, and its upper left corner at `corner`.
  Rows encode(Engine& engine, const Picture& picture, Extent corner, Extent size, const std::stop_token& stop) const {
    const Extent grid{size.width / patch_side_, size.height / patch_side_};
    const uint8_t* first = &picture.pixels[(corner.height * picture.size.width + corner.width) * Image::channels];
    const std::vector<float> patches = levels_.patches(first, picture.size.width, grid, patch_side_);
    const std::vector<Coordinates> coordinates = patch_coordinates(grid.width, grid.height);
    Sequence sequence(network_.model);
    return engine.step({.sequence = &sequence, .outputs = all_rows, .features = patches, .coordinates = coordinates},
                       {.observer = network_.observer, .stop = stop});
  }
  Rows encode(Engine& engine, const Picture& picture, const std::stop_token& stop) const {
    return encode(engine, picture, {0, 0}, picture.size, stop);
  }

 private:
  static Filter load_filter(const Checkpoint& view, Filter usual) {
    const int number = view.config<int>("image_processor.resample").value_or(static_cast<int>(usual));
    if (number < static_cast<int>(Filter::lanczos) || number > static_cast<int>(Filter::bicubic)) {
      throw Error(ErrorCode::unsupported, "resampling filter {} is not supported", number);
    }
    return static_cast<Filter>(number);
  }

  SideModel network_;
  PixelLevels levels_;
  size_t patch_side_;
  Filter filter_;
};

}  // namespace tfx::detail
