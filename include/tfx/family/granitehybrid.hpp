#pragma once

#include "tfx/family/granitehybrid_mapping.hpp"
#include "tfx/policy/mamba2.hpp"

namespace tfx {

/// Granite's scores are multiplied by `attention.scale`, unless that key is 0 or absent.
struct GraniteScores {
  static void configure(const Loader& loader, AttentionShape& shape) {
    if (loader.get<float>("attention.scale", 0) != 0) shape.scale = loader.positive("attention.scale");
  }
};

/// Granite's logits are divided by `logit_scale`.
class GraniteHead {
 public:
  explicit GraniteHead(const Loader& loader) : head_(loader), factor_(1 / loader.positive("logit_scale", 1)) {}

  void forward(Step& step, Input in, Output logits) const {
    const Rows scaled = step.scratch(in.rows.count, in.rows.width);
    step.ops().copy(step.resolve(in), scaled, factor_);  // The head is linear, and its input is the narrower end.
    head_.forward(step, scaled, logits);
  }

 private:
  LinearHead head_;
  float factor_;
};

template <>
inline constexpr bool portable<GraniteHead> = true;

/// llama.cpp's files say in `rope.scaling.finetuned` whether Granite's attention has positions.
using GraniteAttention =
    Attention<OneOf<When<KeyIsTrue<"rope.scaling.finetuned">, Rope<Adjacent>>, NoPosition>, GraniteScores>;

/// Granite 4.0, dense or with experts.
using GraniteHybrid = Family<
    "granitehybrid",
    Branches<Add<NamedNorm<"attn_norm", RmsNorm>, OneOf<Mamba2<RmsNorm>, GraniteAttention>, ScaleBy<"residual_scale">>,
             Add<NamedNorm<"ffn_norm", RmsNorm>,
                 OneOf<Moe<TopK<SoftmaxGate, Renormalize>, Silu, SharedExpert<Silu>>, GatedFfn<Silu>>,
                 ScaleBy<"residual_scale">>>,
    Prologue<ScaleBy<"embedding_scale">>, OutputNorm<RmsNorm>, Head<GraniteHead>, Default<"rope.scaling.finetuned", 1>,
    HuggingFace<GraniteHybridMapping, "granitemoehybrid">, HiddenAct<Silu>>;

}  // namespace tfx
