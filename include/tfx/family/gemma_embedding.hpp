#pragma once

#include "tfx/family/gemma3.hpp"
#include "tfx/policy/encoder_modifiers.hpp"

namespace tfx {

/// Reads the Hugging Face folders of EmbeddingGemma.
struct GemmaEmbeddingMapping : Gemma3Mapping {
  static bool accepts(const Metadata& keys) { return keys.find<bool>("config.use_bidirectional_attention") == true; }

  static void import(Checkpoint& checkpoint) {
    checkpoint.erase("lm_head");
    hf::ignore(checkpoint, {"tie_word_embeddings"});
    Gemma3Mapping::import(checkpoint);
    hf::set(checkpoint, "attention.causal", false);
  }
};

/// The attention of Gemma 3, in both directions.
using GemmaEmbeddingAttention = Attention<LocalGlobalRope<Halves, WindowPattern<6>>, QkNorm<RmsNorm>, Bidirectional,
                                          CentredWindow<WindowPattern<6>>, Gemma3Scale>;

/// EmbeddingGemma, which is Gemma 3 with attention in both directions.
using GemmaEmbedding = Family<"gemma-embedding", Block<RmsNorm, GemmaEmbeddingAttention, GatedFfn<GeluTanh>, Sandwich>,
                              Embed<ScaledEmbedding>, Head<None>, Default<"rope.freq_base_swa", 10000>,
                              HuggingFace<GemmaEmbeddingMapping, "gemma3_text">, HiddenAct<GeluTanh>>;

}  // namespace tfx
