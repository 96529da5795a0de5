#pragma once

#include "tfx/modality/common/backbone.hpp"
#include "tfx/modality/encoder.hpp"
#include "tfx/modality/vision/import.hpp"
#include "tfx/modality/vision/patch_encoder.hpp"

namespace tfx {

/// The `Encoder` of images of SmolVLM and Idefics3. It stretches an image to whole square tiles, and encodes each of
/// those and then all of it at the size of one. It is immutable, and cheap to copy.
class SmolVlmVision {
 public:
  /// The family that it loads.
  using Network = Extend<Siglip, Head<PatchMerger<LinearProjector>>>;

  static constexpr std::string_view kind = "idefics3";
  static bool matches(const Metadata& keys) {
    const auto type = keys.find<std::string>("config.model_type");
    return keys.find<std::string>("clip.projector_type") == kind || type == kind || type == "smolvlm";
  }

  /// `path` is an mmproj GGUF file, or the model's Hugging Face folder. Throws if it does not fit `backbone`.
  SmolVlmVision(const Model& backbone, const std::filesystem::path& path, const ModalityOptions& options = {})
      : loaded_(detail::naming(path.native(), [&] {
          return std::make_shared<const Loaded>(backbone, detail::open_smolvlm_vision(path), options);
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
        : encoder_(build(backbone, view, options), view, detail::Filter::lanczos),
          tokenizer_(backbone.tokenizer()),
          sentinel_(detail::marker(tokenizer_, "<image>")),
          tile_side_(side_in(view, "image_size")),
          longest_side_(side_in(view, "preproc_image_size")),
          resizes_(view.config<bool>("image_processor.do_resize").value_or(true)),
          splits_(view.config<bool>("image_processor.do_image_splitting").value_or(true)) {}

    Media encode(const Image& image, const Control& control) const {
      const Extent original{image.width, image.height}, tile{tile_side_, tile_side_};
      const Extent scaled = resizes_ ? at_longest_side(original) : original,
                   whole = splits_ ? in_whole_tiles(scaled) : tile;
      if (std::max(whole.width, whole.height) > 2 * max_side) {
        throw Error(ErrorCode::invalid_argument,
                    "it must not be over {} pixels on a side, as this model does not resize", max_side);
      }
      const detail::Picture mosaic = encoder_.resize(encoder_.resize(image, scaled), whole);
      const size_t columns = whole.width / tile_side_,
                   tiles = whole.area() > tile.area() ? whole.area() / tile.area() : 0;

      Engine engine = encoder_.make_engine();
      Media media;
      const auto add = [&](std::string_view label, Rows rows) {
        add_text(media, label);
        media.add_rows(detail::values_of(rows), rows.width, sentinel_);
        detail::report(control, media.insets.size(), tiles + 1);
      };
      for (size_t i = 0; i < tiles; ++i) {
        const size_t row = i / columns, column = i % columns;
        add(fmt::format("{}{}<row_{}_col_{}>", i > 0 && column == 0 ? "\n" : "", border, row + 1, column + 1),
            encoder_.encode(engine, mosaic, {column * tile_side_, row * tile_side_}, tile, control.stop));
      }
      add(fmt::format("{}{}<global-img>", tiles > 0 ? "\n\n" : "", border),
          encoder_.encode(engine, encoder_.resize(mosaic, tile), control.stop));
      add_text(media, border);
      return media;
    }

   private:
    static constexpr size_t max_side = 4096;
    static constexpr std::string_view border = "<fake_token_around_image>";

    static detail::SideModel build(const Model& backbone, const Checkpoint& view, const ModalityOptions& options) {
      detail::require_width(view, "mm.model.fc.weight", 1, backbone);
      return detail::SideModel::build<Network>(view, options, backbone.info().simd);
    }

    size_t side_in(const Checkpoint& view, std::string_view name) const {
      const auto side = view.metadata.get<size_t>(view.key(name));
      if (side >= encoder_.patch_side() && side <= max_side) return side;
      throw Error(ErrorCode::bad_model, "the key '{}' must be between a patch's side and {}", view.key(name), max_side);
    }

    /// Gives the longer side the length `longer`, and the other what `round` makes of its share of that.
    template <class Round>
    static Extent rescaled(Extent image, size_t longer, const Round& round) {
      const double aspect = static_cast<double>(image.width) / static_cast<double>(image.height);
      const auto length = static_cast<double>(longer);
      return image.width >= image.height ? Extent{longer, round(static_cast<size_t>(length / aspect))}
                                         : Extent{round(static_cast<size_t>(length * aspect)), longer};
    }

    Extent at_longest_side(Extent image) const {
      return rescaled(image, longest_side_, [](size_t side) { return std::max<size_t>(side + side % 2, 1); });
    }

    Extent in_whole_tiles(Extent image) const {
      const auto round = [&](size_t side) { return detail::round_up(std::max<size_t>(side, 1), tile_side_); };
      return rescaled(image, round(std::max(image.width, image.height)), round);
    }

    void add_text(Media& media, std::string_view text) const {
      std::ranges::copy(tokenizer_.encode(text, {.control = ControlTokens::parse}), std::back_inserter(media.tokens));
    }

    detail::PatchEncoder encoder_;
    Tokenizer tokenizer_;
    Token sentinel_;
    size_t tile_side_, longest_side_;  // in pixels
    bool resizes_, splits_;
  };

  std::shared_ptr<const Loaded> loaded_;
};

static_assert(Encoder<SmolVlmVision, Image>);

}  // namespace tfx
