#pragma once

#include "tfx/family/deepseek4_mapping.hpp"
#include "tfx/policy/compressed_attention.hpp"
#include "tfx/policy/hash_router.hpp"
#include "tfx/policy/hyper_connection.hpp"
#include "tfx/policy/limited_swiglu.hpp"

namespace tfx {

/// Routed experts and a shared one, each with its own limit on the activation.
using DeepSeek4Experts = Moe<HashRouter, LimitedSwiglu<>, SharedExpert<LimitedSwiglu<"swiglu_clamp_shexp">>>;

/// DeepSeek-V4: compressed attention and experts, on several residual streams.
using DeepSeek4 = Family<"deepseek4",
                         Branches<ManifoldConnection<"hc_attn_*", NamedNorm<"attn_norm", RmsNorm>, CompressedAttention>,
                                  ManifoldConnection<"hc_ffn_*", NamedNorm<"ffn_norm", RmsNorm>, DeepSeek4Experts>>,
                         Prologue<ExpandStreams>, Epilogue<ManifoldReadout<"output_hc_*">>, OutputNorm<RmsNorm>,
                         HuggingFace<DeepSeek4Mapping, "deepseek_v4">, HiddenAct<Silu>>;

}  // namespace tfx
