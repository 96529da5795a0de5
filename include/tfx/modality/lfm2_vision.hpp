#pragma once

#include "tfx/backend/cpu/cpu_ops.hpp"
#include "tfx/modality/encoder.hpp"
#include "tfx/modality/siglip.hpp"
#include "tfx/modality/tiling.hpp"
#include "tfx/modality/vision_import.hpp"
#include "tfx/runtime/model.hpp"

namespace tfx {

struct EncoderOptions {
  /// Quantises the matrices that the file holds in floats.
  std::optional<Format> quantize{};
  /// Without one, the encoder starts `default_thread_count()` threads of its own.
  std::shared_ptr<ThreadPool> pool{};
  /// Gets each tile's "patches", "embedding", "hidden" of each layer, and "features".
  const Observer* observer = nullptr;
};

/// LFM2-VL's `Encoder` of images. It runs on the CPU. Immutable, and cheap to copy.
class Lfm2Vision {
 public:
  /// `path` is an mmproj GGUF file, or the model's Hugging Face folder. Throws if it does not fit `backbone`.
  Lfm2Vision(const Model& backbone, const std::filesystem::path& path, const EncoderOptions& options = {})
      : parts_(detail::naming(path.string(), [&] {
          return std::make_shared<const Parts>(backbone, detail::open_vision(path), options);
        })) {}

  /// The progress is in tiles.
  Media encode(const Image& image, const Control& control = {}) const {
    Image::check_size(image.width, image.height);
    if (image.pixels.size() != image.width * image.height * Image::channels) {
      throw Error(ErrorCode::invalid_argument, "{} bytes are not {} x {} RGB pixels", image.pixels.size(), image.width,
                  image.height);
    }
    return detail::naming("the image", [&] { return parts_->encode(image, control); });
  }

 private:
  using Extent = detail::Extent;

  /// Joins squares of neighbouring features, and maps each to a row of the backbone.
  class Connector {
   public:
    Connector(const Loader& loader, size_t backbone_width) : side_(loader.size("projector.scale_factor", 2)) {
      loader.require(side_ <= 8, "projector.scale_factor", "be at most 8");
      const size_t joined = loader.width() * side_ * side_, hidden = loader.extent("mm.1", 1).value_or(1);
      if (const auto outputs = loader.extent("mm.2", 1); outputs && outputs != backbone_width) {
        throw Error(ErrorCode::bad_model, "the encoder is for a model of width {}, and this one has {}", *outputs,
                    backbone_width);
      }
      if (loader.has("mm.input_norm")) {
        norm_ = {joined, 1e-5F, true, loader.vector("mm.input_norm", {joined}),
                 loader.optional_vector("mm.input_norm.bias", {joined})};
      }
      up_ = loader.linear("mm.1", joined, hidden);
      down_ = loader.linear("mm.2", hidden, backbone_width);
    }

    size_t side() const { return side_; }

    std::vector<float> forward(Step& step, Rows features, Extent grid) const {
      const Rows joined = step.scratch(features.count / (side_ * side_), up_.weight.columns);
      for (size_t i = 0; i < features.count; ++i) {
        const size_t x = i % grid.width, y = i / grid.width;
        std::ranges::copy(
            features[i],
            &joined[y / side_ * (grid.width / side_) + x / side_][(y % side_ * side_ + x % side_) * features.width]);
      }
      const Rows hidden = step.scratch(joined.count, up_.weight.rows);
      step.ops().project({joined, norm_ ? &*norm_ : nullptr}, {{&up_, hidden, elementwise<Gelu>()}});
      std::vector<float> rows(joined.count * down_.weight.rows);
      step.ops().project(hidden, down_, Rows{rows.data(), joined.count, down_.weight.rows, down_.weight.rows});
      return rows;
    }

   private:
    size_t side_;
    std::optional<Normalization> norm_;
    Linear up_, down_;
  };

  class Parts {
   public:
    Parts(const Model& backbone, const Checkpoint& file, const EncoderOptions& options)
        : options_(options),
          tokenizer_(backbone.tokenizer()),
          width_(backbone.info().width),
          weights_(detail::find_kernels(backbone.info().simd), true),
          context_(std::in_place,
                   detail::LoadContext{
                       .checkpoint = &file, .quantize = options.quantize, .context = UINT32_MAX, .store = &weights_}),
          tower_(*context_),
          connector_(Loader(*context_), width_),
          tiling_(file.metadata, tower_.patch_side() * connector_.side()),
          bicubic_(is_bicubic(file)),
          thumbnail_(file.config<bool>("image_processor.use_thumbnail").value_or(true)),
          sentinel_(marker("<image>")) {
      for (const auto& [name, tensor] : file.tensors) {
        if (!context_->claimed.contains(name))
          throw Error(ErrorCode::bad_model, "the encoder has no use for the tensor '{}'", name);
      }
      for (size_t channel = 0; channel < Image::channels; ++channel) {
        const float mean = file.metadata.find<float>(file.key("image_mean"), channel).value_or(0.5F);
        const float deviation = file.metadata.find<float>(file.key("image_std"), channel).value_or(0.5F);
        Loader(*context_).require(deviation > 0, "image_std", "be above 0");
        for (size_t byte = 0; byte < 256; ++byte)
          levels_[channel][byte] = (static_cast<float>(byte) / 255 - mean) / deviation;
      }
      context_.reset();
      if (!options_.pool) options_.pool = std::make_shared<ThreadPool>();
      weights_.pack(*options_.pool, file);
    }

    Media encode(const Image& image, const Control& control) const {
      const Extent original{image.width, image.height};
      const auto at_size = [&](Extent size) {
        return detail::resized(image.pixels, Image::channels, original, size, bicubic_);
      };
      const Extent grid = tiling_.grid(original, tower_.patch_side()).value_or(Extent{1, 1});
      const size_t side = tiling_.tile_side(), tiles = grid.area() > 1 ? grid.area() : 0;
      const size_t passes = tiles + (tiles == 0 || thumbnail_ ? 1 : 0);

      const std::unique_ptr<Ops> ops = detail::make_cpu_ops(weights_.kernels(), options_.pool);
      detail::Arena scratch;
      Media media{{marker("<|image_start|>")}, {}};
      const auto add = [&](const uint8_t* corner, size_t stride, Extent size) {
        const Extent points{size.width / tower_.patch_side(), size.height / tower_.patch_side()};
        const Segment all{0, points.area(), 0};
        scratch.clear();
        detail::StepFrame frame{ops.get(), &scratch, {&all, 1}, {&all.rows, 1}, options_.observer};
        Step step(frame);
        const Rows features = tower_.forward(frame, patches(step, corner, stride, points), points, control.stop);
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

    Token marker(std::string_view spelling) const {
      const std::vector<Token> tokens = tokenizer_.encode(spelling, {.control = ControlTokens::parse});
      if (tokens.size() != 1)
        throw Error(ErrorCode::bad_model, "the model does not fit the encoder: it has no token {}", spelling);
      return tokens[0];
    }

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

    EncoderOptions options_;
    Tokenizer tokenizer_;
    size_t width_;
    detail::WeightStore weights_;
    std::optional<detail::LoadContext> context_;  // during construction
    detail::Siglip tower_;
    Connector connector_;
    detail::Tiling tiling_;
    bool bicubic_, thumbnail_;
    Token sentinel_;
    std::array<std::array<float, 256>, Image::channels> levels_{};  // what each byte is normalised to
  };

  std::shared_ptr<const Parts> parts_;
};

static_assert(Encoder<Lfm2Vision, Image>);

}  // namespace tfx
