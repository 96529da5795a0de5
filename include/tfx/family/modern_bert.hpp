#pragma once

#include "tfx/family/modern_bert_mapping.hpp"
#include "tfx/policy/classifier.hpp"
#include "tfx/policy/encoder_modifiers.hpp"
#include "tfx/policy/local_global_rope.hpp"

namespace tfx {

/// A condition that holds in the layers with a window: those that the key marks, or all but the first of each period.
struct ModernBertLocal {
  static bool matches(const Loader& loader) {
    constexpr std::string_view key = "attention.sliding_window_pattern";
    if (loader.get<size_t>("attention.sliding_window", 0) == 0) return false;
    if (loader.get<std::vector<int64_t>>(key, {}).size() > 1) return loader.get<bool>(key);
    return loader.layer().value_or(0) % loader.size(key, 3) != 0;
  }
};

/// The activation that `hidden_activation` names, which is a GELU in most models and SiLU in some.
struct ModernBertActivation : Gelu {
  static void configure(const Loader& loader, Elementwise& function) {
    function = detail::head_activation(loader.get<std::string>("hidden_activation", "gelu"));
  }
};

/// One layer of ModernBERT.
using ModernBertLayer =
    Branches<Add<OneOf<When<InLayers<0>, None>, NamedNorm<"attn_norm", LayerNorm>>,
                 Attention<LocalGlobalRope<Halves, ModernBertLocal>, Bidirectional, CentredWindow<ModernBertLocal>>>,
             Add<NamedNorm<"ffn_norm", LayerNorm>, GatedFfn<ModernBertActivation>>>;

/// ModernBERT, as an encoder or a reranker.
using ModernBert =
    Family<"modern-bert", ModernBertLayer, Prologue<NamedNorm<"token_embd_norm", LayerNorm>>, OutputNorm<LayerNorm>,
           Head<OneOf<Classifier<Gelu>, None>>, Default<"rope.freq_base_swa", 10000>,
           Default<"classifier.pooling_type", 1>, HuggingFace<ModernBertMapping, "modernbert">>;

}  // namespace tfx
