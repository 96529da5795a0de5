#pragma once

#include "tfx/family/standard_names.hpp"
#include "tfx/policy/norm_variants.hpp"

namespace tfx {

/// Reads the Hugging Face folders of MiniMax-M2.
struct MiniMaxM2Mapping {
  static void import(Checkpoint& checkpoint) {
    hf::supply_defaults(
        checkpoint,
        {{"max_position_embeddings", 196608}, {"rms_norm_eps", 1e-6}, {"head_dim", 128}, {"num_experts_per_tok", 8}});
    hf::require_values(checkpoint, {{"norm_topk_prob", true}});
    hf::require_text(checkpoint, "scoring_func", "sigmoid");
    hf::require_plain_routing(checkpoint);
    hf::import_standard_names(checkpoint);
    checkpoint.rename(
        {{"*.block_sparse_moe.e_score_correction_bias", "*.exp_probs_b.bias"}, {"*.block_sparse_moe.*", "*.mlp.*"}});
    hf::import_standard_experts(checkpoint);
    const size_t size = hf::head_size(checkpoint);
    hf::import_rope(checkpoint, 5e6,
                    static_cast<double>(hf::size(checkpoint, "rotary_dim", size)) / static_cast<double>(size));
  }

  static void to_gguf(auto& out) {
    out.untie_head();
    out.supply("expert_gating_func", 2);
  }
};

/// MiniMax-M2.
using MiniMaxM2 = Family<"minimax-m2",
                         Block<RmsNorm, Attention<Rope<Halves>, QkNorm<AcrossHeads<RmsNorm>>>,
                               Moe<TopK<SigmoidGate, Renormalize>, Silu>, Sequential>,
                         HuggingFace<MiniMaxM2Mapping, "minimax_m2">, HiddenAct<Silu>>;

}  // namespace tfx
