#pragma once

#include "tfx/family/lfm2.hpp"

namespace tfx {

using Lfm2Moe =
    Family<"lfm2moe",
           Block<RmsNorm, Lfm2Mixer, OneOf<Moe<TopK<SigmoidGate, Renormalize>, Silu>, GatedFfn<Silu>>, Sequential>,
           Alias<"lfm2_moe">, FinalNorm<"token_embd_norm">, Ignore<"feed_forward_length">,
           HuggingFace<Lfm2Mapping, "lfm2_moe">>;

}  // namespace tfx
