#pragma once

#include "tfx/modality/backbone.hpp"
#include "tfx/modality/encoder.hpp"
#include "tfx/modality/siglip.hpp"
#include "tfx/modality/tiling.hpp"
#include "tfx/modality/vision_import.hpp"
#include "tfx/runtime/model.hpp"

namespace tfx {

/// LFM2-VL's `Encoder` of images. Immutable, and cheap to copy.
/// An observer gets each tile's "patches", "embedding", "hidden" of each layer, and "features".
class Lfm2Vision {
 public:
  /// `path` is an mmproj GGUF file, or the model's Hugging Face folder. Throws if it does not fit `backbone`.
  Lfm2Vision(const Model& backbone, const std::filesystem::path& path, const ModalityOptions& options = {})
      : module_(detail::naming(path.native(), [&] {
          return std::make_shared<const detail::Module<Net>>(detail::open_vision(path), options, backbone.info().simd,
                                                             backbone);
        })) {}

  /// The progress is in tiles.
  Media encode(const Image& image, const Control& control = {}) const {
    Image::check_size(image.width, image.height);
    if (image.pixels.size() != image.width * image.height * Image::channels) {
      throw Error(ErrorCode::invalid_argument, "{} bytes are not {} x {} RGB pixels", image.pixels.size(), image.width,
                  image.height);
    }
    return detail::naming("the image", [&] {
      detail::Runner runner = module_->runner();
      return module_->net().encode(runner, image, control);
    });
  }

 private:
  using Extent = detail::Extent;

  /// Joins squares of neighbouring features, and maps each to a row of the backbone.
  class Connector {
   public:
    Connector(const Loader& loader, size_t backbone_width)
        : side_(load_side(loader)), projector_(loader, loader.width() * side_ * side_, backbone_width) {}

    size_t side() const { return side_; }

    std::vector<float> forward(Step& step, Rows features, Extent grid) const {
      const Rows joined = step.scratch(features.count / (side_ * side_), features.width * side_ * side_);
      for (size_t i = 0; i < features.count; ++i) {
        const size_t x = i % grid.width, y = i / grid.width;
        std::ranges::copy(
            features[i],
            &joined[y / side_ * (grid.width / side_) + x / side_][(y % side_ * side_ + x % side_) * features.width]);
      }
      return projector_.forward(step, joined);
    }

   private:
    static size_t load_side(const Loader& loader) {
      const size_t side = loader.size("projector.scale_factor", 2);
      loader.require(side <= 8, "projector.scale_factor", "be at most 8");
      return side;
    }

    size_t side_;
    detail::Projector projector_;
  };

  class Net {
   public:
    Net(detail::LoadContext& context, const Model& backbone)
        : tokenizer_(backbone.tokenizer()),
          width_(backbone.info().width),
          tower_(context),
          connector_(Loader(context), width_),
          tiling_(context.checkpoint->metadata, tower_.patch_side() * connector_.side()),
          bicubic_(is_bicubic(*context.checkpoint)),
          thumbnail_(context.checkpoint->config<bool>("image_processor.use_thumbnail").value_or(true)),
          sentinel_(marker("<image>")) {
      const Checkpoint& file = *context.checkpoint;
      for (size_t channel = 0; channel < Image::channels; ++channel) {
        const float mean = file.metadata.find<float>(file.key("image_mean"), channel).value_or(0.5F);
        const float deviation = file.metadata.find<float>(file.key("image_std"), channel).value_or(0.5F);
        Loader(context).require(deviation > 0, "image_std", "be above 0");
        for (size_t byte = 0; byte < 256; ++byte)
          levels_[channel][byte] = (static_cast<float>(byte) / 255 - mean) / deviation;
      }
    }

    Media encode(detail::Runner& runner, const Image& image, const Control& control) const {
      const Extent original{image.width, image.height};
      const auto at_size = [&](Extent size) {
        return detail::resized(image.pixels, Image::channels, original, size, bicubic_);
      };
      const Extent grid = tiling_.grid(original, tower_.patch_side()).value_or(Extent{1, 1});
      const size_t side = tiling_.tile_side(), tiles = grid.area() > 1 ? grid.area() : 0;
      const size_t passes = tiles + (tiles == 0 || thumbnail_ ? 1 : 0);

      Media media{{marker("<|image_start|>")}, {}};
      const auto add = [&](const uint8_t* corner, size_t stride, Extent size) {
        const Extent points{size.width / tower_.patch_side(), size.height / tower_.patch_side()};
        Step step = runner.begin(points.area());
        const Rows features = tower_.forward(runner, patches(step, corner, stride, points), points, control.stop);
        step.observe("features", features);
        media.add_rows(connector_.forward(step, features, points), width_, sentinel_);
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
    static bool is_bicubic(const Checkpoint& file) {
      constexpr int bilinear = 2, bicubic = 3;  // Pillow's numbers
      const int filter = file.config<int>("image_processor.resample").value_or(bilinear);
      if (filter != bilinear && filter != bicubic)
        throw Error(ErrorCode::unsupported, "resampling filter {} is not supported", filter);
      return filter == bicubic;
    }

    Token marker(std::string_view spelling) const { return detail::marker(tokenizer_, spelling); }

    /// `stride`: pixels from one line to the next.
    Rows patches(Step& step, const uint8_t* corner, size_t stride, Extent points) const {
      const size_t side = tower_.patch_side(), line = side * Image::channels;
      const Rows rows = step.scratch(points.area(), side * line);
      for (size_t i = 0; i < rows.count; ++i) {
        const uint8_t* first = corner + (i / points.width * stride + i % points.width) * line;
        for (size_t j = 0; j < rows.width; ++j)
          rows[i][j] = levels_[j % Image::channels][first[j / line * stride * Image::channels + j % line]];
      }
      step.observe("patches", rows);
      return rows;
    }

    Tokenizer tokenizer_;
    size_t width_;
    detail::Siglip tower_;
    Connector connector_;
    detail::Tiling tiling_;
    bool bicubic_, thumbnail_;
    Token sentinel_;
    std::array<std::array<float, 256>, Image::channels> levels_{};  // what each byte is normalised to
  };

  std::shared_ptr<const detail::Module<Net>> module_;
};

static_assert(Encoder<Lfm2Vision, Image>);

}  // namespace tfx
