#pragma once

#include "tfx/modality/audio_import.hpp"
#include "tfx/modality/backbone.hpp"
#include "tfx/modality/conformer.hpp"
#include "tfx/modality/encoder.hpp"
#include "tfx/modality/mel.hpp"
#include "tfx/modality/sound.hpp"
#include "tfx/modality/subsampler.hpp"
#include "tfx/runtime/model.hpp"

namespace tfx {

/// LFM2-Audio's `Encoder` of sounds: one row for each 80 ms. Immutable, and cheap to copy.
/// An observer gets the "waveform" at 16 kHz, "mel", "embedding", and "hidden" of each layer.
class Lfm2Audio {
 public:
  /// `path` is an mmproj GGUF file, or the model's Hugging Face folder. Throws if it does not fit `backbone`.
  Lfm2Audio(const Model& backbone, const std::filesystem::path& path, const ModalityOptions& options = {})
      : module_(detail::naming(path.native(), [&] {
          return std::make_shared<const detail::Module<Net>>(detail::open_audio_encoder(path), options,
                                                             backbone.info().simd, backbone.info().width);
        })) {}

  Media encode(const Sound& sound, const Control& control = {}) const {
    return detail::naming("the sound", [&] {
      detail::Runner runner = module_->runner();
      Media media = module_->net().encode(runner, sound, control.stop);
      detail::report(control, 1, 1);
      return media;
    });
  }

 private:
  class Net {
   public:
    Net(detail::LoadContext& context, size_t backbone_width)
        : projector_(Loader(context), Loader(context).width(), backbone_width),
          subsampler_(Loader(context), Loader(context).size("num_mel_bins")),
          mel_(Loader(context), Loader(context).size("num_mel_bins")),
          layers_(detail::Stack::uniform<detail::ConformerBlock>(context)) {}

    Media encode(detail::Runner& runner, const Sound& sound, const std::stop_token& stop) const {
      std::vector<float> samples =
          detail::resampled(detail::mono(sound), sound.sample_rate, detail::MelSpectrogram::sample_rate);
      runner.begin(1).observe("waveform", detail::rows_of(samples, samples.size()));
      const Rows mel = mel_.forward(runner, samples);
      runner.advance(mel.count, 0).observe("mel", mel);
      const Rows x = subsampler_.forward(runner, mel, stop);
      Step step = runner.advance(x.count, 0);
      step.observe("embedding", x);
      layers_.forward_whole(runner, x, stop);

      Media media;
      media.add_rows(projector_.forward(step, x), projector_.outputs(), /*sentinel=*/0);
      return media;
    }

   private:
    detail::Projector projector_;
    detail::Subsampler subsampler_;
    detail::MelSpectrogram mel_;
    detail::Stack layers_;
  };

  std::shared_ptr<const detail::Module<Net>> module_;
};

static_assert(Encoder<Lfm2Audio, Sound>);

}  // namespace tfx
