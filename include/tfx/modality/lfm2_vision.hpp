#pragma once

#include "tfx/modality/common/backbone.hpp"
#include "tfx/modality/common/side_model.hpp"
#include "tfx/modality/encoder.hpp"
#include "tfx/modality/vision/import.hpp"
#include "tfx/modality/vision/pixel_levels.hpp"
#include "tfx/modality/vision/siglip.hpp"
#include "tfx/modality/vision/tiling.hpp"

namespace tfx {

/// LFM2-VL's `Encoder` of images. It is immutable, and cheap to copy.
/// An observer gets each tile's "patches", "embedding", "hidden" of each layer, and "features".
class Lfm2Vision {
 public:
  using Network = Extend<Siglip, Head<PatchMerger>>;

  static constexpr std::string_view kind = "lfm2";
  static bool matches(const Metadata& keys) {
    return keys.find<std::string>("clip.projector_type") == kind ||
           keys.find<std::string>("config.model_type") == "lfm2_vl";
  }

  /// `path` is an mmproj GGUF file, or the model's Hugging Face folder. Throws if it does not fit `backbone`.
  Lfm2Vision(const Model& backbone, const std::filesystem::path& path, const ModalityOptions& options = {})
      : loaded_(detail::naming(path.native(), [&] {
          return std::make_shared<const Loaded>(backbone, detail::open_vision(path), options);
        })) {}

  /// The progress is in tiles.
  Media encode(const Image& image, const Control& control = {}) const {
    Image::check_size(image.width, image.height);
    if (image.pixels.size() != image.width * image.height * Image::channels) {
      throw Error(ErrorCode::invalid_argument, "{} bytes are not {} x {} RGB pixels", image.pixels.size(), image.width,
                  image.height);
    }
    return detail::naming("the image", [&] { return loaded_->encode(image, control); });
  }

 private:
  using Extent = detail::Extent;

  /// The network, and the settings by which an image is cut up for it.
  class Loaded {
   public:
    Loaded(const Model& backbone, const Checkpoint& view, const ModalityOptions& options)
        : network_(build(backbone, view, options)),
          tokenizer_(backbone.tokenizer()),
          sentinel_(marker("<image>")),
          patch_side_(view.metadata.get<size_t>(view.key("patch_size"))),
          tiling_(view.metadata, patch_side_ * view.metadata.get<size_t>(view.key("projector.scale_factor"))),
          levels_(view),
          bicubic_(is_bicubic(view)),
          thumbnail_(view.config<bool>("image_processor.use_thumbnail").value_or(true)) {}

    Media encode(const Image& image, const Control& control) const {
      const Extent original{image.width, image.height};
      const auto at_size = [&](Extent size) {
        return detail::resized(image.pixels, Image::channels, original, size, bicubic_);
      };
      const Extent grid = tiling_.grid(original, patch_side_).value_or(Extent{1, 1});
      const size_t side = tiling_.tile_side(), tiles = grid.area() > 1 ? grid.area() : 0;
      const size_t passes = tiles + (tiles == 0 || thumbnail_ ? 1 : 0);

      Engine engine = network_.make_engine();
      Media media{{marker("<|image_start|>")}, {}};
      const auto add = [&](const uint8_t* corner, size_t stride, Extent size) {
        const Rows rows = encode_tile(engine, corner, stride, size, control.stop);
        media.add_rows(detail::values_of(rows), rows.width, sentinel_);
        detail::report(control, media.insets.size(), passes);
      };

      if (tiles > 0) {
        const std::vector<uint8_t> mosaic = at_size({grid.width * side, grid.height * side});
        for (size_t tile = 0; tile < tiles; ++tile) {
          const size_t row = tile / grid.width, column = tile % grid.width;
          media.tokens.push_back(marker(fmt::format("<|img_row_{}_col_{}|>", row + 1, column + 1)));
          add(&mosaic[(row * side * grid.width + column) * side * Image::channels], grid.width * side, {side, side});
        }
        if (thumbnail_) media.tokens.push_back(marker("<|img_thumbnail|>"));
      }
      if (const Extent whole = tiling_.fitted(original); passes > tiles) add(at_size(whole).data(), whole.width, whole);
      media.tokens.push_back(marker("<|image_end|>"));
      return media;
    }

   private:
    static detail::SideModel build(const Model& backbone, const Checkpoint& view, const ModalityOptions& options) {
      detail::require_width(view, "mm.2.weight", 1, backbone);
      return detail::SideModel::build<Network>(view, options, backbone.info().simd);
    }

    static bool is_bicubic(const Checkpoint& file) {
      constexpr int bilinear = 2, bicubic = 3;  // Pillow's numbers
      const int filter = file.config<int>("image_processor.resample").value_or(bilinear);
      if (filter != bilinear && filter != bicubic)
        throw Error(ErrorCode::unsupported, "resampling filter {} is not supported", filter);
      return filter == bicubic;
    }

    Token marker(std::string_view spelling) const { return detail::marker(tokenizer_, spelling); }

    /// The tile starts at `corner`, and its lines are `stride` pixels apart.
    Rows encode_tile(Engine& engine, const uint8_t* corner, size_t stride, Extent size,
                     const std::stop_token& stop) const {
      const Extent grid{size.width / patch_side_, size.height / patch_side_};
      const std::vector<float> patches = levels_.patches(corner, stride, grid, patch_side_);
      const std::vector<Coordinates> coordinates = patch_coordinates(grid.width, grid.height);
      Sequence sequence(network_.model);
      return engine.step({.sequence = &sequence, .outputs = all_rows, .features = patches, .coordinates = coordinates},
                         {.observer = network_.observer, .stop = stop});
    }

    detail::SideModel network_;
    Tokenizer tokenizer_;
    Token sentinel_;
    size_t patch_side_;
    detail::Tiling tiling_;
    detail::PixelLevels levels_;
    bool bicubic_, thumbnail_;
  };

  std::shared_ptr<const Loaded> loaded_;
};

static_assert(Encoder<Lfm2Vision, Image>);

}  // namespace tfx
