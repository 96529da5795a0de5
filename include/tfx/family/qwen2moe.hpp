#pragma once

#include "tfx/family/qwen2.hpp"

namespace tfx {

struct Qwen2MoeMapping : Qwen2Mapping {
  static void to_gguf(auto& out) {
    Qwen2Mapping::to_gguf(out);
    out.untie_head();
    out.assume("expert_weights_norm", false);
    out.assume("leading_dense_block_count", 0);
  }
};

using Qwen2Moe =
    Family<"qwen2moe",
           Block<RmsNorm, Attention<Rope<Halves>, SlidingWindow>,
                 OneOf<Moe<TopK<SoftmaxGate>, Silu, SigmoidScaled<SharedExpert<Silu>>>, GatedFfn<Silu>>, Sequential>,
           HuggingFace<Qwen2MoeMapping, "qwen2_moe">, HiddenAct<Silu>>;

}  // namespace tfx
