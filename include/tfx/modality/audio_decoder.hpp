#pragma once

#include "tfx/modality/detokenizer.hpp"
#include "tfx/modality/mimi.hpp"
#include "tfx/modality/mimi_import.hpp"

namespace tfx {

/// Turns `AudioFrame`s into mono samples at `AudioFrame::sample_rate`, with Mimi or with LFM2.5-Audio's detokenizer.
/// Immutable, and cheap to copy. It is never quantised at load.
class AudioDecoder {
  /// One sound on its way through either network.
  struct Synthesis : detail::NonCopyable {
    virtual void decode(std::span<const AudioFrame> frames, std::vector<float>& samples) = 0;
    virtual void finish(std::vector<float>& samples) = 0;
  };

 public:
  /// One sound, as its frames arrive. The samples do not depend on how the frames are grouped.
  /// One thread at a time may use it.
  class Stream {
   public:
    /// The samples that these frames complete; valid until the next call. A code out of range changes nothing. After
    /// any other failure the stream is over.
    std::span<const float> push(std::span<const AudioFrame> frames) {
      constexpr size_t chunk = 16;  // frames whose convolutions take some tens of MB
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
                        const std::filesystem::path& vocoder = {}) {
    using detail::Detokenizer;
    options.quantize.reset();
    detail::naming(path.native(), [&] {
      if (path.extension() == ".safetensors") {
        return load<detail::Mimi>(detail::import_mimi(detail::open_safetensors(path)), options);
      }
      Checkpoint file = open_checkpoint(path);
      if (file.config<std::string>("model_type") == "mimi") {
        load<detail::Mimi>(detail::import_mimi(std::move(file)), options);
      } else if (file.tensors.contains("emb.emb.weight") && file.tensors.contains("lin.weight")) {
        load<Detokenizer>(Detokenizer::import_folder(std::move(file)), options);
      } else if (!file.tensors.contains("dense_2.weight")) {
        throw Error(ErrorCode::unsupported, "this is neither Mimi nor LFM2.5-Audio's detokenizer");
      } else if (vocoder.empty() || detail::is_folder(vocoder)) {
        throw Error(ErrorCode::invalid_argument,
                    "this detokenizer's code table is in vocoder-*.gguf, so give that too");
      } else {
        load<Detokenizer>(Detokenizer::import_gguf(std::move(file), open_checkpoint(vocoder)), options);
      }
    });
  }

  Stream stream() const { return Stream(detail::naming("the audio decoder", start_)); }

  /// A whole sound: `AudioFrame::samples` for each frame.
  std::vector<float> decode(std::span<const AudioFrame> frames) const {
    Stream whole = stream();
    whole.push(frames);
    detail::naming("the audio decoder", [&] { whole.synthesis_->finish(whole.samples_); });
    return std::move(whole.samples_);
  }

 private:
  template <class Net>
  class SynthesisBy final : public Synthesis {
   public:
    explicit SynthesisBy(std::shared_ptr<const detail::Module<Net>> module) : module_(std::move(module)) {}

    void decode(std::span<const AudioFrame> frames, std::vector<float>& samples) override {
      module_->net().decode(runner_, state_, frames, samples);
    }
    void finish(std::vector<float>& samples) override { Net::finish(state_, samples); }

   private:
    std::shared_ptr<const detail::Module<Net>> module_;
    detail::Runner runner_ = module_->runner();
    typename Net::State state_ = module_->net().make_state();
  };

  template <class Net>
  void load(const Checkpoint& file, const ModalityOptions& options) {
    start_ = [module = std::make_shared<const detail::Module<Net>>(file, options, "")] {
      return std::make_unique<SynthesisBy<Net>>(module);
    };
  }

  std::function<std::unique_ptr<Synthesis>()> start_;
};

}  // namespace tfx
