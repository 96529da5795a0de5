#pragma once

#include "tfx/family/qwen2.hpp"

namespace tfx {

/// Reads the Hugging Face folders of `Qwen3Moe`.
struct Qwen3MoeMapping : QwenMapping {
  static void import(Checkpoint& checkpoint) {
    hf::supply_defaults(checkpoint, {{"num_experts_per_tok", 8}, {"norm_topk_prob", false}});
    hf::ignore(checkpoint, {"layer_types"});
    import_weights(checkpoint);
    hf::import_windows(checkpoint);
  }

  static void to_gguf(auto& out) {
    QwenMapping::to_gguf(out);
    out.assume("expert_weights_norm", true);
    out.assume("leading_dense_block_count", 0);
  }
};

/// Qwen3 with a mixture of experts.
using Qwen3Moe = Family<"qwen3moe",
                        Block<RmsNorm, Attention<Rope<Halves>, QkNorm<RmsNorm>, SlidingWindow>,
                              OneOf<Moe<TopK<SoftmaxGate, Renormalize>, Silu>, GatedFfn<Silu>>, Sequential>,
                        HuggingFace<Qwen3MoeMapping, "qwen3_moe">, HiddenAct<Silu>>;

}  // namespace tfx
