#pragma once

#include "tfx/family/qwen2.hpp"

namespace tfx {

using Qwen2Moe =
    Family<"qwen2moe",
           Block<RmsNorm, Attention<Rope<Halves>, SlidingWindow>,
                 OneOf<Moe<TopK<SoftmaxGate>, Silu, SigmoidScaled<SharedExpert<Silu>>>, GatedFfn<Silu>>, Sequential>,
           HuggingFace<QwenMapping, "qwen2_moe">, HiddenAct<Silu>>;

}  // namespace tfx
