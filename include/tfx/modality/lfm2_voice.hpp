#pragma once

#include "tfx/core/paths.hpp"
#include "tfx/modality/audio_decoder.hpp"
#include "tfx/modality/speech/depth_transformer.hpp"
#include "tfx/runtime/model.hpp"

namespace tfx {

/// The weights that LFM2-Audio needs to speak, for a `Speaker` to use. It is immutable, and cheap to copy.
/// An observer gets the depth transformer's "hidden" and "logits", and the decoder's "embedding" and "hidden".
class Lfm2Voice {
 public:
  /// `path` is the model's Hugging Face folder, or `vocoder-*.gguf`. Throws if it does not fit `backbone`.
  /// Without a `decoder`, as `AudioDecoder` takes it, the one that is published with `path` is used.
  Lfm2Voice(const Model& backbone, const std::filesystem::path& path, ModalityOptions options = {},
            const std::filesystem::path& decoder = {}) try
      : backbone_(backbone),
        depth_(load_depth(backbone, path, options)),
        audio_start_(marker(path, "<|audio_start|>")),
        text_end_(marker(path, "<|text_end|>")),
        decoder_(decoder.empty() ? published_decoder(path) : decoder, options, path) {}
  TFX_CATCH_OUT_OF_MEMORY

  /// The language model.
  const Model& backbone() const { return backbone_; }
  /// The decoder that turns its frames into sound.
  const AudioDecoder& decoder() const { return decoder_; }

 private:
  friend class Speaker;

  /// If `options` have no pool, they get one, which the decoder then shares.
  static std::shared_ptr<const detail::DepthTransformer> load_depth(const Model& backbone,
                                                                    const std::filesystem::path& path,
                                                                    ModalityOptions& options) {
    return detail::naming(path.native(), [&] {
      if (!options.pool) options.pool = std::make_shared<ThreadPool>();
      return std::make_shared<const detail::DepthTransformer>(backbone, detail::open_depth_transformer(path), options);
    });
  }

  Token marker(const std::filesystem::path& path, std::string_view spelling) const {
    return detail::naming(path.native(), [&] { return detail::marker(backbone_.tokenizer(), spelling); });
  }

  static std::filesystem::path published_decoder(const std::filesystem::path& path) {
    constexpr std::string_view prefix = "vocoder-";
    const std::string name = path.filename().string();
    const std::filesystem::path sibling =
        name.starts_with(prefix) ? detail::inside(path.parent_path(), "tokenizer-" + name.substr(prefix.size())) : "";
    for (const auto& candidate : {detail::inside(path, "audio_detokenizer"),
                                  detail::inside(path, "tokenizer-e351c8d8-checkpoint125.safetensors"), sibling}) {
      if (std::error_code ignored; std::filesystem::exists(candidate, ignored)) return candidate;
    }
    throw Error(ErrorCode::io, "{}: no audio decoder is with it, so name one: Mimi, or the detokenizer", path.string());
  }

  Model backbone_;
  std::shared_ptr<const detail::DepthTransformer> depth_;
  Token audio_start_, text_end_;
  AudioDecoder decoder_;
};

}  // namespace tfx
