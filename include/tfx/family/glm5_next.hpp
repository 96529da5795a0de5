#pragma once

#include "tfx/family/glm_dsa.hpp"
#include "tfx/family/import_streams.hpp"
#include "tfx/family/kimi_linear.hpp"
#include "tfx/policy/hyper_connection.hpp"
#include "tfx/policy/limited_swiglu.hpp"

namespace tfx {

/// Reads the Hugging Face folders of `Glm5Next`.
struct Glm5NextMapping {
  static void import(Checkpoint& checkpoint) {
    hf::keep_text_model(checkpoint);
    hf::supply_defaults(checkpoint, {{"q_lora_rank", 1536},
                                     {"qk_nope_head_dim", 256},
                                     {"v_head_dim", 256},
                                     {"routed_scaling_factor", 2.5},
                                     {"linear_num_heads", 64},
                                     {"linear_lower_bound", -5}});
    hf::require_values(checkpoint, {{"qk_rope_head_dim", 0}, {"linear_attn_config.safe_gate", true}});
    hf::require_layer_types(checkpoint, {"linear_attention", "indexed_attention", "full_attention"});
    hf::ignore(checkpoint, {"head_dim"});
    GlmDsaMapping::import_indexer(checkpoint);
    checkpoint.rename({{"*.indexer.index_kpool_compress_*", "*.indexer_compressor_*"}});
    KimiLinearMapping::import_layers(checkpoint, 0);
    hf::add_weight_suffix(checkpoint, {"*.indexer_compressor_*"});
    hf::import_manifold_connections(checkpoint);
    hf::import_swiglu_limit(checkpoint);
    GlmDsaMapping::import_indexer_types(checkpoint);
    hf::set(checkpoint, "attention.indexer.kpool", hf::size(checkpoint, "index_kpool", 16));
    if (checkpoint.metadata.contains_prefix("config.linear_attn_config."))
      hf::set(checkpoint, "kda.gate_lower_bound", -5);
    checkpoint.import_keys({{"index_kpool_always_select_tail", "attention.indexer.kpool_select_tail"},
                            {"linear_lower_bound", "kda.gate_lower_bound"},
                            {"linear_attn_config.gate_lower_bound", "kda.gate_lower_bound"}});
    hf::set(checkpoint, "attention.head_count_kv", hf::by_layer(checkpoint, 1, [&](size_t layer) {
              const auto type = checkpoint.metadata.find<std::string>("config.layer_types", layer);
              return type ? type != "linear_attention" : layer % 4 == 3;
            }));
  }

  static void to_gguf(auto& out) {
    out.assume("kda.head_count", out.count("attention.head_count"));
    out.supply("attention.layer_norm_epsilon", 1e-6);
    out.accept("blk.#.indexer.k_norm.bias");
  }
};

/// A recurrence or sparse attention, by the layer.
using Glm5NextMixer =
    OneOf<KimiDeltaAttention<RmsNorm>, SparseLatentAttention<NoPosition, RmsNorm, SharedIndexer<PooledIndexer>>>;
/// Experts or a dense FFN, by the layer.
using Glm5NextFfn =
    OneOf<Moe<TopK<SigmoidGate, Renormalize>, LimitedSwiglu<>, SharedExpert<LimitedSwiglu<"swiglu_clamp_shexp">>>,
          GatedFfn<LimitedSwiglu<"swiglu_clamp_shexp">>>;

/// GLM-5-Next, without its vision encoder: delta attention and sparse attention, on several residual streams.
using Glm5Next = Family<"glm5-next",
                        Branches<ManifoldConnection<"hc_attn_*", NamedNorm<"attn_norm", RmsNorm>, Glm5NextMixer>,
                                 ManifoldConnection<"hc_ffn_*", NamedNorm<"ffn_norm", RmsNorm>, Glm5NextFfn>>,
                        Prologue<ExpandStreams>, Epilogue<AverageStreams>, OutputNorm<RmsNorm>,
                        HuggingFace<Glm5NextMapping, "glm5_next", "glm5_next_text">, HiddenAct<Silu>>;

}  // namespace tfx
