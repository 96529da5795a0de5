#pragma once

#include "tfx/family/gemma4_mapping.hpp"
#include "tfx/policy/attention_hooks.hpp"
#include "tfx/policy/chain_parts.hpp"
#include "tfx/policy/local_global_rope.hpp"
#include "tfx/policy/moe_variants.hpp"
#include "tfx/policy/norm_variants.hpp"
#include "tfx/policy/per_layer_embedding.hpp"

namespace tfx {

/// An option of attention: layers with a window have smaller heads, and no layer scales its scores.
struct Gemma4Heads {
  static void configure(const Loader& loader, AttentionShape& shape) {
    shape.scale = 1;
    if (!WindowPattern<6>::matches(loader)) return;
    shape.key_size = loader.size("attention.key_length_swa", shape.key_size);
    shape.value_size = loader.size("attention.value_length_swa", shape.value_size);
  }
};

/// The attention of Gemma 4, whose last layers may share keys.
using Gemma4Attention =
    Attention<LocalGlobalRope<Halves, WindowPattern<6>>, WindowPattern<6>, Gemma4Heads, QkNorm<RmsNorm>,
              ValueNorm<WeightlessRmsNorm>, ValuesFromKeys, If<InLastLayers<"attention.shared_kv_layers">, SharedKeys>>;

/// The dense FFN with its norm.
using Gemma4Mlp = Chain<NamedNorm<"ffn_norm", RmsNorm>, GatedFfn<GeluTanh>>;
/// The routed experts with their norm.
using Gemma4Experts =
    RouteBeforeNorm<"pre_ffw_norm_2", RmsNorm, Moe<NormedRouter<RmsNorm, TopK<SoftmaxGate, Renormalize>>, GeluTanh>>;
/// The dense FFN, and beside it the experts if the file has any.
using Gemma4Ffn =
    OneOf<When<HasTensor<"ffn_gate_inp">, Sum<Chain<Gemma4Mlp, NamedNorm<"post_ffw_norm_1", RmsNorm>>,
                                              Chain<Gemma4Experts, NamedNorm<"post_ffw_norm_2", RmsNorm>>>>,
          Gemma4Mlp>;

/// One layer of Gemma 4.
using Gemma4Layer =
    Branches<Add<NamedNorm<"attn_norm", RmsNorm>, Gemma4Attention, NamedNorm<"post_attention_norm", RmsNorm>>,
             Add<Gemma4Ffn, NamedNorm<"post_ffw_norm", RmsNorm>>,
             If<PerLayerEmbedding<RmsNorm>, Add<PerLayerGate<GeluTanh>, NamedNorm<"post_norm", RmsNorm>>>,
             LearnedScale<"layer_output_scale">>;

/// Gemma 4, dense or with experts beside its MLP.
using Gemma4 = Family<"gemma4", Gemma4Layer, Embed<ScaledEmbedding>, Prologue<OneOf<PerLayerEmbedding<RmsNorm>, None>>,
                      OutputNorm<RmsNorm>, Head<CappedHead>, Gemma4Tensors,
                      HuggingFace<Gemma4Mapping, "gemma4", "gemma4_text">, HiddenAct<GeluTanh>>;

}  // namespace tfx
