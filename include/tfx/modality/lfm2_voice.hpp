#pragma once

#include "tfx/core/paths.hpp"
#include "tfx/modality/audio_decoder.hpp"
#include "tfx/modality/depth_transformer.hpp"
#include "tfx/runtime/model.hpp"

namespace tfx {

/// What LFM2-Audio needs to speak, for a `Speaker` to use. Immutable, and cheap to copy.
/// An observer gets the depth transformer's "hidden" and "logits", and the decoder's "embedding" and "hidden".
class Lfm2Voice {
 public:
  /// `path` is the model's Hugging Face folder, or `vocoder-*.gguf`. Throws if it does not fit `backbone`.
  /// Without a `decoder`, as `AudioDecoder` takes it, the one that is published with `path` is used.
  Lfm2Voice(const Model& backbone, const std::filesystem::path& path, ModalityOptions options = {},
            const std::filesystem::path& decoder = {}) try
      : backbone_(backbone),
        depth_(detail::naming(path.native(),
                              [&] {
                                if (!options.pool)
                                  options.pool = std::make_shared<ThreadPool>();  // The decoder shares it.
                                auto depth = std::make_shared<const detail::Module<detail::DepthTransformer>>(
                                    detail::DepthTransformer::open(path), options, backbone.info().simd,
                                    backbone.info().width);
                                audio_start_ = detail::marker(backbone.tokenizer(), "<|audio_start|>");
                                text_end_ = detail::marker(backbone.tokenizer(), "<|text_end|>");
                                return depth;
                              })),
        decoder_(decoder.empty() ? published_decoder(path) : decoder, options, path) {}
  TFX_CATCH_OUT_OF_MEMORY

  const Model& backbone() const { return backbone_; }
  const AudioDecoder& decoder() const { return decoder_; }

 private:
  friend class Speaker;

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
  Token audio_start_ = 0, text_end_ = 0;
  std::shared_ptr<const detail::Module<detail::DepthTransformer>> depth_;
  AudioDecoder decoder_;
};

}  // namespace tfx
