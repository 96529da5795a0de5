#pragma once

#include "tfx/family/qwen2.hpp"

namespace tfx {

using Qwen3Moe = Family<"qwen3moe",
                        Block<RmsNorm, Attention<Rope<Halves>, QkNorm<RmsNorm>, SlidingWindow>,
                              OneOf<Moe<TopK<SoftmaxGate, Renormalize>, Silu>, GatedFfn<Silu>>, Sequential>,
                        HuggingFace<QwenMapping, "qwen3_moe">, HiddenAct<Silu>>;

}  // namespace tfx
