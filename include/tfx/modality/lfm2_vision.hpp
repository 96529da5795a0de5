#pragma once

#include "tfx/modality/common/backbone.hpp"
#include "tfx/modality/encoder.hpp"
#include "tfx/modality/vision/import.hpp"
#include "tfx/modality/vision/patch_encoder.hpp"
#include "tfx/modality/vision/tiling.hpp"

namespace tfx {

/// LFM2-VL's `Encoder` of images. It is immutable, and cheap to copy.
/// An observer gets each tile's "patches", "embedding", "hidden" of each layer, and "features".
class Lfm2Vision {
 public:
  /// The family that it loads.
  using Network = Extend<Siglip, Head<PatchMerger<Projector>>>;

  static constexpr std::string_view kind = "lfm2";
  static bool matches(const Metadata& keys) {
    return keys.find<std::string>("clip.projector_type") == kind ||
           keys.find<std::string>("config.model_type") == "lfm2_vl";
  }

  /// `path` is an mmproj GGUF file, or the model's Hugging Face folder. Throws if it does not fit `backbone`.
  Lfm2Vision(const Model& backbone, const std::filesystem::path& path, const ModalityOptions& options = {})
      : loaded_(detail::naming(path.native(), [&] {
          return std::make_shared<const Loaded>(backbone, detail::open_lfm2_vision(path), options);
        })) {}

  /// The progress is in tiles.
  Media encode(const Image& image, const Control& control = {}) const {
    image.check();
    return detail::naming("the image", [&] { return loaded_->encode(image, control); });
  }

 private:
  using Extent = detail::Extent;

  /// The network, and the settings by which an image is cut up for it.
  class Loaded {
   public:
    Loaded(const Model& backbone, const Checkpoint& view, const ModalityOptions& options)
        : encoder_(build(backbone, view, options), view, detail::Filter::bilinear),
          tokenizer_(backbone.tokenizer()),
          sentinel_(marker("<image>")),
          tiling_(view.metadata, encoder_.patch_side() * view.metadata.get<size_t>(view.key("projector.scale_factor"))),
          thumbnail_(view.config<bool>("image_processor.use_thumbnail").value_or(true)) {}

    Media encode(const Image& image, const Control& control) const {
      const Extent original{image.width, image.height};
      const Extent grid = tiling_.grid(original, encoder_.patch_side()).value_or(Extent{1, 1});
      const size_t side = tiling_.tile_side(), tiles = grid.area() > 1 ? grid.area() : 0;
      const size_t passes = tiles + (tiles == 0 || thumbnail_ ? 1 : 0);

      Engine engine = encoder_.make_engine();
      Media media{{marker("<|image_start|>")}, {}};
      const auto add = [&](Rows rows) {
        media.add_rows(detail::values_of(rows), rows.width, sentinel_);
        detail::report(control, media.insets.size(), passes);
      };

      if (tiles > 0) {
        const detail::Picture mosaic = encoder_.resize(image, {grid.width * side, grid.height * side});
        for (size_t tile = 0; tile < tiles; ++tile) {
          const size_t row = tile / grid.width, column = tile % grid.width;
          media.tokens.push_back(marker(fmt::format("<|img_row_{}_col_{}|>", row + 1, column + 1)));
          add(encoder_.encode(engine, mosaic, {column * side, row * side}, {side, side}, control.stop));
        }
        if (thumbnail_) media.tokens.push_back(marker("<|img_thumbnail|>"));
      }
      if (passes > tiles) add(encoder_.encode(engine, encoder_.resize(image, tiling_.fitted(original)), control.stop));
      media.tokens.push_back(marker("<|image_end|>"));
      return media;
    }

   private:
    static detail::SideModel build(const Model& backbone, const Checkpoint& view, const ModalityOptions& options) {
      detail::require_width(view, "mm.2.weight", 1, backbone);
      return detail::SideModel::build<Network>(view, options, backbone.info().simd);
    }

    Token marker(std::string_view spelling) const { return detail::marker(tokenizer_, spelling); }

    detail::PatchEncoder encoder_;
    Tokenizer tokenizer_;
    Token sentinel_;
    detail::Tiling tiling_;
    bool thumbnail_;
  };

  std::shared_ptr<const Loaded> loaded_;
};

static_assert(Encoder<Lfm2Vision, Image>);

}  // namespace tfx
