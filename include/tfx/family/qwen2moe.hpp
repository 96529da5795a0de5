#pragma once

#include "tfx/family/qwen2.hpp"

namespace tfx {

/// Reads the Hugging Face folders of `Qwen2Moe`.
struct Qwen2MoeMapping : Qwen2Mapping {
  static void import(Checkpoint& checkpoint) {
    hf::supply_defaults(checkpoint, {{"num_experts_per_tok", 4}, {"norm_topk_prob", false}, {"qkv_bias", true}});
    import_weights(checkpoint);
    hf::forbid_unless(checkpoint, "qkv_bias", "blk.#.attn_q.bias");
    const size_t end = checkpoint.config<size_t>("max_window_layers").value_or(0);
    hf::import_windows(checkpoint, [=](size_t layer) { return layer % 2 == 0 && layer < end; });
  }

  static void to_gguf(auto& out) {
    Qwen2Mapping::to_gguf(out);
    out.untie_head();
    out.assume("expert_weights_norm", false);
    out.assume("leading_dense_block_count", 0);
  }
};

/// Qwen1.5 and Qwen2 with a mixture of experts.
using Qwen2Moe =
    Family<"qwen2moe",
           Block<RmsNorm, Attention<Rope<Halves>, SlidingWindow>,
                 OneOf<Moe<TopK<SoftmaxGate>, Silu, SigmoidScaled<SharedExpert<Silu>>>, GatedFfn<Silu>>, Sequential>,
           HuggingFace<Qwen2MoeMapping, "qwen2_moe">, HiddenAct<Silu>>;

}  // namespace tfx
