#pragma once

#include "tfx/family/qwen35.hpp"

namespace tfx {

/// Reads the Hugging Face folders of `Qwen35Moe`.
struct Qwen35MoeMapping : Qwen35Mapping {
  static void import(Checkpoint& checkpoint) {
    Qwen35Mapping::import(checkpoint);
    hf::supply_defaults(checkpoint, {{"num_experts", 256}, {"num_experts_per_tok", 8}});
    hf::require_values(checkpoint, {{"norm_topk_prob", true}});
    hf::require_plain_routing(checkpoint);
    hf::import_standard_experts(checkpoint);
  }
};

/// The Qwen3.5 models with experts, without their vision encoder.
using Qwen35Moe =
    Family<"qwen35moe",
           Block<RmsNorm, Qwen35Mixer, Moe<TopK<SoftmaxGate, Renormalize>, Silu, SigmoidScaled<SharedExpert<Silu>>>,
                 Sequential>,
           Rename<"blk.#.post_attention_norm", "blk.#.ffn_norm">, Default<"rope.dimension_sections", 1>, QwenPrediction,
           HuggingFace<Qwen35MoeMapping, "qwen3_5_moe", "qwen3_5_moe_text">, HiddenAct<Silu>>;

}  // namespace tfx
