#pragma once

#include "tfx/family/llama4_mapping.hpp"
#include "tfx/policy/attention_hooks.hpp"
#include "tfx/policy/chain_parts.hpp"
#include "tfx/policy/moe_variants.hpp"
#include "tfx/policy/norm_variants.hpp"

namespace tfx {

/// Three layers in four have RoPE and attend within a chunk. The fourth has no positions and sees everything.
using Llama4Attention =
    OneOf<When<InPattern<"rope.pattern", 4>,
               Attention<Rope<Adjacent>, If<KeyIsTrue<"attention.qk_norm">, QkNorm<WeightlessRmsNorm>>, Chunks>>,
          Attention<NoPosition, QueryTemperature<1>>>;

/// A shared expert beside routed ones, whose weights multiply their inputs.
using Llama4Experts = Sum<SharedExpert<Silu>, InputWeightedMoe<TopK<SigmoidGate>, Silu>>;

/// Llama 4 Scout and Maverick.
using Llama4 = Family<
    "llama4",
    Block<RmsNorm, Llama4Attention, OneOf<When<HasTensor<"ffn_gate_inp">, Llama4Experts>, GatedFfn<Silu>>, Sequential>,
    Llama4Defaults, HuggingFace<Llama4Mapping, "llama4", "llama4_text">, HiddenAct<Silu>>;

}  // namespace tfx
