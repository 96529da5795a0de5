#pragma once

#include <array>

#include "tfx/runtime/model_info.hpp"

namespace tfx {

/// What a model of this kind is called in messages: "a text encoder".
constexpr std::string_view describe(ModelKind kind) {
  constexpr std::array<std::string_view, 4> names{"a language model", "a text encoder", "a reranker",
                                                  "a speech recogniser"};
  return names[static_cast<size_t>(kind)];
}

/// Whether a model can do the work of the kind `wanted`. A language model can also embed texts.
inline bool serves_as(const ModelInfo& info, ModelKind wanted) {
  return info.kind == wanted || (info.kind == ModelKind::language_model && wanted == ModelKind::text_encoder);
}

/// Throws unless `serves_as`, with a message that says what the model is, and what to use for it.
inline void require_kind(const ModelInfo& info, ModelKind wanted) {
  if (serves_as(info, wanted)) return;
  constexpr std::array<std::string_view, 4> tasks{"generate text", "embed texts", "rerank", "transcribe"};
  constexpr std::array<std::string_view, 4> uses{"`tfx run`, POST /v1/chat/completions or tfx::Chat",
                                                 "`tfx embed`, POST /v1/embeddings or tfx::Embedder",
                                                 "`tfx rerank`, POST /v1/rerank or tfx::Reranker",
                                                 "`tfx transcribe`, POST /v1/audio/transcriptions or tfx::Transcriber"};
  throw Error(ErrorCode::unsupported, "this model is {} ('{}'), which cannot {}; use it with {}, or load {}",
              describe(info.kind), info.architecture, tasks[static_cast<size_t>(wanted)],
              uses[static_cast<size_t>(info.kind)], describe(wanted));
}

}  // namespace tfx
