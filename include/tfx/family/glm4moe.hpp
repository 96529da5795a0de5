#pragma once

#include "tfx/family/standard_names.hpp"

namespace tfx {

/// Reads the Hugging Face folders of GLM-4.5.
struct Glm4MoeMapping {
  static void import(Checkpoint& checkpoint) {
    hf::supply_defaults(checkpoint, {{"max_position_embeddings", 131072},
                                     {"rms_norm_eps", 1e-5},
                                     {"num_experts_per_tok", 8},
                                     {"norm_topk_prob", true},
                                     {"topk_group", 1}});
    hf::import_prediction_layer(checkpoint);
    hf::import_standard_names(checkpoint);
    hf::forbid_unless(checkpoint, "attention_bias", "blk.#.attn_q.bias");
    hf::require_if(checkpoint, "use_qk_norm", "blk.#.attn_q_norm");
    hf::import_standard_experts(checkpoint);
    hf::import_rope(checkpoint, 10000, 0.5);
  }

  static void to_gguf(auto& out) {
    out.checkpoint.rename({{"blk.#.ffn_norm", "blk.#.post_attention_norm"}});
    out.supply("expert_gating_func", 2);
  }
};

/// GLM-4.5, 4.6 and 4.7. The vision variants' multi-axis RoPE is refused.
using Glm4Moe =
    Family<"glm4moe",
           Block<RmsNorm, Attention<Rope<Halves>, If<HasTensor<"attn_q_norm">, QkNorm<RmsNorm>>>,
                 OneOf<Moe<TopK<SigmoidGate>, Silu, If<HasTensor<"ffn_up_shexp">, SharedExpert<Silu>>>, GatedFfn<Silu>>,
                 Sequential>,
           Rename<"blk.#.post_attention_norm", "blk.#.ffn_norm">, Refuse<"rope.dimension_sections">,
           MultiTokenPrediction<>, HuggingFace<Glm4MoeMapping, "glm4_moe">, HiddenAct<Silu>>;

}  // namespace tfx
