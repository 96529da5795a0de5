#pragma once

#include "tfx/family/lfm2.hpp"

namespace tfx {

/// Reads the Hugging Face folders of `Lfm2Moe`.
struct Lfm2MoeMapping : Lfm2Mapping {
  static void import(Checkpoint& checkpoint) {
    hf::supply_defaults(checkpoint, {{"num_experts_per_tok", 4}, {"use_expert_bias", true}});
    Lfm2Mapping::import(checkpoint);
    hf::forbid_unless(checkpoint, "use_expert_bias", "blk.#.exp_probs_b");
  }

  static void to_gguf(auto& out) {
    Lfm2Mapping::to_gguf(out);
    out.supply("expert_gating_func", 2);
    out.supply_bias("ffn_gate_inp", "exp_probs_b.bias");
    out.assume("expert_weights_norm", true);
    out.assume("expert_weights_scale", 1);
  }
};

/// LFM2 with a mixture of experts.
using Lfm2Moe =
    Family<"lfm2moe",
           Block<RmsNorm, Lfm2Mixer, OneOf<Moe<TopK<SigmoidGate, Renormalize>, Silu>, GatedFfn<Silu>>, Sequential>,
           Alias<"lfm2_moe">, FinalNorm<"token_embd_norm">, Ignore<"feed_forward_length">,
           HuggingFace<Lfm2MoeMapping, "lfm2_moe">>;

}  // namespace tfx
