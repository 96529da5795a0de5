#pragma once

#include "tfx/family/deepseek2.hpp"
#include "tfx/family/kimi_linear_mapping.hpp"
#include "tfx/policy/delta_attention.hpp"

namespace tfx {

/// Kimi Linear. Its latent attention has no positions, so `rope.dimension_count` only sizes the key that heads share.
using KimiLinear =
    Family<"kimi-linear",
           Block<RmsNorm, OneOf<KimiDeltaAttention<RmsNorm>, LatentAttention<NoPosition, RmsNorm>>,
                 OneOf<Moe<TopK<SigmoidGate, Renormalize>, Silu, SharedExpert<Silu>>, GatedFfn<Silu>>, Sequential>,
           DeepSeekLatentNorms, HuggingFace<KimiLinearMapping, "kimi_linear">, HiddenAct<Silu>>;

}  // namespace tfx
