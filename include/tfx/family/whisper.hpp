#pragma once

#include "tfx/family/whisper_mapping.hpp"
#include "tfx/policy/cross_attention.hpp"
#include "tfx/policy/input_tables.hpp"

namespace tfx {

/// One layer of the decoder: self-attention, attention to the sound, and an FFN.
using WhisperLayer = Branches<Add<NamedNorm<"attn_norm", LayerNorm>, Attention<NoPosition>>,
                              Renamed<"cross_*", Add<NamedNorm<"attn_norm", LayerNorm>, CrossAttention>>,
                              Add<NamedNorm<"ffn_norm", LayerNorm>, Mlp<Gelu>>>;

/// Whisper's decoder. A `Transcriber` runs it together with its `WhisperEncoder`.
using Whisper = Family<"whisper", WhisperLayer, InputPosition<AbsolutePosition>, OutputNorm<LayerNorm>,
                       HuggingFace<WhisperMapping, "whisper">>;

}  // namespace tfx
