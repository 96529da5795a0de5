#pragma once

#include "tfx/family/qwen2.hpp"

namespace tfx {

/// The dense Qwen3.
using Qwen3 =
    Family<"qwen3", Block<RmsNorm, Attention<Rope<Halves>, QkNorm<RmsNorm>, SlidingWindow>, GatedFfn<Silu>, Sequential>,
           HuggingFace<QwenMapping, "qwen3">, HiddenAct<Silu>>;

}  // namespace tfx
