#pragma once

#include "tfx/modality/audio/conformer.hpp"
#include "tfx/modality/audio/import.hpp"
#include "tfx/modality/audio/resample.hpp"
#include "tfx/modality/common/backbone.hpp"
#include "tfx/modality/common/projector.hpp"
#include "tfx/modality/common/side_model.hpp"
#include "tfx/modality/encoder.hpp"
#include "tfx/modality/sound.hpp"

namespace tfx {

/// LFM2-Audio's `Encoder` of sounds, which makes one row for each 80 ms. It is immutable, and cheap to copy.
/// An observer gets the "waveform" at 16 kHz, "mel", "embedding", and "hidden" of each layer.
class Lfm2Audio {
 public:
  /// The family that it loads.
  using Network = Extend<FastConformer, Head<Projector>>;

  static constexpr std::string_view kind = "lfm2a";
  static bool matches(const Metadata& keys) {
    return keys.find<std::string>("clip.projector_type") == kind || detail::is_audio_folder(keys);
  }

  /// `path` is an mmproj GGUF file, or the model's Hugging Face folder. Throws if it does not fit `backbone`.
  Lfm2Audio(const Model& backbone, const std::filesystem::path& path, const ModalityOptions& options = {})
      : network_(detail::naming(path.native(),
                                [&] { return build(backbone, detail::open_audio_encoder(path), options); })) {}

  /// Returns the tokens and rows that stand for the sound in a prompt.
  Media encode(const Sound& sound, const Control& control = {}) const {
    return detail::naming("the sound", [&] {
      const std::vector<float> samples =
          detail::resampled(detail::mono(sound), sound.sample_rate, MelSubsampler::sample_rate);
      Engine engine = network_.make_engine();
      Sequence sequence(network_.model);
      const Rows rows = engine.step({.sequence = &sequence, .outputs = all_rows, .features = samples},
                                    {.observer = network_.observer, .stop = control.stop});
      Media media;
      media.add_rows(detail::values_of(rows), rows.width, /*sentinel=*/0);
      detail::report(control, 1, 1);
      return media;
    });
  }

 private:
  static detail::SideModel build(const Model& backbone, Checkpoint view, ModalityOptions options) {
    detail::require_width(view, "mm.2.weight", 1, backbone);
    // A GPU multiplies in F16, which is too narrow for the powers of a spectrum.
    options.placement.rules.push_back({R"(^mel\.)", /*on_device=*/false});
    return detail::SideModel::build<Network>(std::move(view), options, backbone.info().simd);
  }

  detail::SideModel network_;
};

static_assert(Encoder<Lfm2Audio, Sound>);

}  // namespace tfx
