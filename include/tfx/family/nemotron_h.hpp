#pragma once

#include "tfx/family/nemotron_h_mapping.hpp"
#include "tfx/policy/mamba2.hpp"
#include "tfx/policy/mlp_moe.hpp"

namespace tfx {

/// Nemotron-H and Nemotron 3. Each layer is just one of a mixture of experts, an MLP, Mamba-2 and attention.
using NemotronH =
    Family<"nemotron_h",
           Branches<Add<NamedNorm<"attn_norm", RmsNorm>,
                        OneOf<MlpMoe<TopK<SigmoidGate, Renormalize>, SquaredRelu>,
                              When<HasTensor<"ffn_up">, Mlp<SquaredRelu>>, Mamba2<RmsNorm>, Attention<NoPosition>>>>,
           OutputNorm<RmsNorm>, Alias<"nemotron_h_moe">, HuggingFace<NemotronHMapping, "nemotron_h">>;

}  // namespace tfx
