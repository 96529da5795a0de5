#pragma once

#include "tfx/modality/common/backbone.hpp"
#include "tfx/modality/encoder.hpp"
#include "tfx/modality/vision/import.hpp"
#include "tfx/modality/vision/patch_encoder.hpp"
#include "tfx/modality/vision/qwen_tower.hpp"

namespace tfx {

/// Qwen3.5's `Encoder` of images. It takes an image whole, at nearly its own size, and its rows are a grid that the
/// language model places by lines and columns. It is immutable, and cheap to copy.
class Qwen35Vision {
 public:
  /// The family that it loads.
  using Network = Extend<QwenTower, Head<PatchMerger<Projector>>>;

  static constexpr std::string_view kind = "qwen3vl_merger";
  static bool matches(const Metadata& keys) {
    const auto type = keys.find<std::string>("config.model_type");
    return keys.find<std::string>("clip.projector_type") == kind || type == "qwen3_5" || type == "qwen3_5_moe";
  }

  /// `path` is an mmproj GGUF file, or the model's Hugging Face folder. Throws if it does not fit `backbone`.
  Qwen35Vision(const Model& backbone, const std::filesystem::path& path, const ModalityOptions& options = {})
      : loaded_(detail::naming(path.native(), [&] {
          return std::make_shared<const Loaded>(backbone, detail::open_qwen_vision(path), options);
        })) {}

  /// Returns the tokens and rows that stand for the image in a prompt.
  Media encode(const Image& image, const Control& control = {}) const {
    image.check();
    return detail::naming("the image", [&] { return loaded_->encode(image, control); });
  }

 private:
  /// The network, and the sizes at which it looks at an image.
  class Loaded {
   public:
    Loaded(const Model& backbone, const Checkpoint& view, const ModalityOptions& options)
        : encoder_(build(backbone, view, options), view, detail::Filter::bicubic),
          start_(detail::marker(backbone.tokenizer(), "<|vision_start|>")),
          sentinel_(detail::marker(backbone.tokenizer(), "<|image_pad|>")),
          end_(detail::marker(backbone.tokenizer(), "<|vision_end|>")),
          context_(backbone.info().context),
          unit_(encoder_.patch_side() * view.metadata.get<size_t>(view.key("projector.scale_factor"))),
          least_pixels_(view.metadata.get<uint32_t>(view.key("image_min_pixels"))),
          most_pixels_(view.metadata.get<uint32_t>(view.key("image_max_pixels"))) {
      if (least_pixels_ > most_pixels_ || most_pixels_ == 0 || most_pixels_ > Image::max_pixels) {
        throw Error(ErrorCode::bad_model, "images cannot have from {} to {} pixels", least_pixels_, most_pixels_);
      }
    }

    Media encode(const Image& image, const Control& control) const {
      constexpr size_t most_aspect = 200;
      if (std::max(image.width, image.height) > most_aspect * std::min(image.width, image.height)) {
        throw Error(ErrorCode::invalid_argument, "one side is over {} times as long as the other", most_aspect);
      }
      const detail::Extent size = detail::fitted_area({image.width, image.height}, unit_, least_pixels_, most_pixels_);
      if (const size_t rows = size.area() / (unit_ * unit_); rows > context_) {
        throw Error(ErrorCode::context_full, "its {} tokens do not fit the context of {}", rows, context_);
      }
      Engine engine = encoder_.make_engine();
      const Rows rows = encoder_.encode(engine, encoder_.resize(image, size), control.stop);
      Media media{{start_}, {}};
      media.add_rows(detail::values_of(rows), rows.width, sentinel_);
      media.insets.back().columns = size.width / unit_;
      media.tokens.push_back(end_);
      detail::report(control, 1, 1);
      return media;
    }

   private:
    static detail::SideModel build(const Model& backbone, const Checkpoint& view, const ModalityOptions& options) {
      detail::require_width(view, "mm.2.weight", 1, backbone);
      return detail::SideModel::build<Network>(view, options, backbone.info().simd);
    }

    detail::PatchEncoder encoder_;
    Token start_, sentinel_, end_;
    size_t context_;
    size_t unit_;  // the side of the square of pixels that becomes one row
    size_t least_pixels_, most_pixels_;
  };

  std::shared_ptr<const Loaded> loaded_;
};

static_assert(Encoder<Qwen35Vision, Image>);

}  // namespace tfx
