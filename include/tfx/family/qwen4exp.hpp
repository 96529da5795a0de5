#pragma once

#include "tfx/family/qwen4exp_mapping.hpp"
#include "tfx/policy/ngram_embedding.hpp"
#include "tfx/policy/sparse_attention.hpp"

namespace tfx {

/// The gated delta rule or sparse attention, by the layer.
using Qwen4ExpMixer =
    OneOf<SigmoidGatedDeltaNet<RmsNorm>, SparseGatedAttention<Rope<Halves>, RmsNorm, BlockIndexer<Halves>>>;
/// Routed experts, and a shared one under a gate.
using Qwen4ExpExperts = Moe<TopK<SoftmaxGate, Renormalize>, Silu, SigmoidScaled<SharedExpert<Silu>>>;

/// Qwen4-Exp, without its vision encoder: Qwen3.5 with sparse attention and n-gram embeddings, on several residual
/// streams. The connections hold all the norms of the streams.
using Qwen4Exp =
    Family<"qwen4exp",
           Branches<OneOf<NgramEmbedding, None>,  //
                    GatedConnection<"hc_attn_*", Qwen4ExpMixer>, GatedConnection<"hc_ffn_*", Qwen4ExpExperts>>,
           Prologue<ExpandStreams>, Epilogue<GatedReadout<"output_hc_*">>, OutputNorm<None>,
           HuggingFace<Qwen4ExpMapping, "qwen4_exp", "qwen4_exp_text">, HiddenAct<Silu>>;

}  // namespace tfx
