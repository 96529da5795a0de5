#pragma once

#include "tfx/modality/common/side_model.hpp"
#include "tfx/modality/speech/detokenizer.hpp"
#include "tfx/modality/speech/mimi.hpp"
#include "tfx/modality/speech/mimi_import.hpp"

namespace tfx {

/// A decoder of `AudioFrame`s to mono samples at `AudioFrame::sample_rate`: Mimi, or LFM2.5-Audio's detokenizer.
/// It is immutable and cheap to copy, and is never quantised at load.
class AudioDecoder {
  /// One sound on its way through the network.
  class Synthesis {
   public:
    Synthesis(const detail::SideModel& network, bool makes_waves)
        : engine_(network.make_engine()), sequence_(network.model), observer_(network.observer) {
      if (makes_waves) waves_.emplace();
    }

    void decode(std::span<const AudioFrame> frames, std::vector<float>& samples) {
      const std::vector<float> features = detail::features_of(frames);
      const Rows rows =
          engine_.step({.sequence = &sequence_, .outputs = all_rows, .features = features}, {.observer = observer_});
      if (waves_) return waves_->add(rows, samples);
      samples.insert(samples.end(), rows.data, rows.data + rows.count * rows.width);
    }

    void finish(std::vector<float>& samples) {
      if (waves_) waves_->finish(samples);
    }

   private:
    Engine engine_;
    Sequence sequence_;
    const Observer* observer_;
    std::optional<detail::OverlapAdd> waves_;  // Mimi's rows are samples already.
  };

 public:
  /// One sound, as its frames arrive. The samples do not depend on how the frames are grouped.
  /// One thread at a time may use it.
  class Stream {
   public:
    /// The samples that these frames complete; valid until the next call. A code out of range changes nothing. After
    /// any other failure the stream is over.
    std::span<const float> push(std::span<const AudioFrame> frames) {
      constexpr size_t chunk = 16;  // The convolutions of this many frames take some tens of MB.
      for (const AudioFrame& frame : frames) {
        for (const Token code : frame.codes) {
          if (code >= 0 && std::cmp_less(code, AudioFrame::codebook_size)) continue;
          throw Error(ErrorCode::invalid_argument, "the audio code {} is not from 0 to {}", code,
                      AudioFrame::codebook_size - 1);
        }
      }
      std::unique_ptr<Synthesis> synthesis = take();
      detail::naming("the audio decoder", [&] {
        for (size_t first = 0; first < frames.size(); first += chunk) {
          synthesis->decode(frames.subspan(first, std::min(chunk, frames.size() - first)), samples_);
        }
      });
      synthesis_ = std::move(synthesis);
      return samples_;
    }

    /// Ends the stream, and returns what was held back: at most 20 ms.
    std::span<const float> finish() {
      detail::naming("the audio decoder", [&] { take()->finish(samples_); });
      return samples_;
    }

   private:
    friend class AudioDecoder;
    explicit Stream(std::unique_ptr<Synthesis> synthesis) : synthesis_(std::move(synthesis)) {}

    std::unique_ptr<Synthesis> take() {
      if (!synthesis_) throw Error(ErrorCode::invalid_argument, "the audio stream is over");
      samples_.clear();
      return std::move(synthesis_);
    }

    std::unique_ptr<Synthesis> synthesis_;
    std::vector<float> samples_;
  };

  /// `path` is Mimi as a Hugging Face folder or as Kyutai's safetensors file, or the detokenizer as the folder
  /// `audio_detokenizer` or as `tokenizer-*.gguf`. The last needs `vocoder-*.gguf`, which holds its code table.
  explicit AudioDecoder(const std::filesystem::path& path, ModalityOptions options = {},
                        const std::filesystem::path& vocoder = {})
      : network_(detail::naming(path.native(), [&] {
          options.quantize.reset();
          return load(path, options, vocoder);
        })) {}

  /// Starts a decoding that takes frames as they come.
  Stream stream() const {
    const bool makes_waves = network_.model.info().outputs == detail::WaveHead::outputs();
    return Stream(
        detail::naming("the audio decoder", [&] { return std::make_unique<Synthesis>(network_, makes_waves); }));
  }

  /// Decodes a whole sound, with `AudioFrame::samples` for each frame.
  std::vector<float> decode(std::span<const AudioFrame> frames) const {
    Stream whole = stream();
    whole.push(frames);
    detail::naming("the audio decoder", [&] { whole.synthesis_->finish(whole.samples_); });
    return std::move(whole.samples_);
  }

 private:
  static detail::SideModel load(const std::filesystem::path& path, const ModalityOptions& options,
                                const std::filesystem::path& vocoder) {
    using detail::Detokenizer, detail::Mimi, detail::SideModel;
    const bool is_kyutai_file = path.extension() == ".safetensors";
    Checkpoint file = is_kyutai_file ? detail::open_safetensors(path) : open_checkpoint(path);
    if (is_kyutai_file || file.config<std::string>("model_type") == "mimi") {
      return SideModel::build<Mimi>(detail::import_mimi(std::move(file)), options);
    }
    if (file.tensors.contains("emb.emb.weight") && file.tensors.contains("lin.weight")) {
      return SideModel::build<Detokenizer>(detail::import_detokenizer_folder(std::move(file)), options);
    }
    if (!file.tensors.contains("dense_2.weight")) {
      throw Error(ErrorCode::unsupported, "this is neither Mimi nor LFM2.5-Audio's detokenizer");
    }
    if (vocoder.empty() || detail::is_folder(vocoder)) {
      throw Error(ErrorCode::invalid_argument, "this detokenizer's code table is in vocoder-*.gguf, so give that too");
    }
    return SideModel::build<Detokenizer>(detail::import_detokenizer_gguf(std::move(file), open_checkpoint(vocoder)),
                                         options);
  }

  detail::SideModel network_;
};

}  // namespace tfx
