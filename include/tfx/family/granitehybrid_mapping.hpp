#pragma once

#include "tfx/family/import_recurrent.hpp"
#include "tfx/family/llama.hpp"

namespace tfx {

/// The mapping from a Hugging Face folder of Granite 4.0 to GGUF's terms.
struct GraniteHybridMapping {
  static void import(Checkpoint& checkpoint) {
    hf::supply_defaults(checkpoint, {{"max_position_embeddings", 2048},
                                     {"rms_norm_eps", 1e-6},
                                     {"num_local_experts", 8},
                                     {"num_experts_per_tok", 2},
                                     {"mamba_d_state", 256},
                                     {"mamba_d_conv", 4},
                                     {"mamba_conv_bias", true}});
    hf::respell(checkpoint, {{"layers_block_type", "layer_types"}});
    hf::require_layer_types(checkpoint, {"mamba", "linear_attention", "attention", "full_attention"});
    hf::require_whole_rotation(checkpoint);
    hf::require_plain_routing(checkpoint);
    hf::ignore(checkpoint, {"sliding_window", "norm_topk_prob"});
    checkpoint.rename({{"*.block_sparse_moe.input_linear", "*.ffn_gate_up_exps"},
                       {"*.block_sparse_moe.output_linear", "*.ffn_down_exps"},
                       {"*.block_sparse_moe.router.layer", "*.ffn_gate_inp"},
                       {"*.block_sparse_moe.router", "*.ffn_gate_inp"},
                       {"*.shared_mlp.output_linear", "*.ffn_down_shexp"}});
    LlamaMapping::import(checkpoint);
    hf::split_rows(checkpoint, "shared_mlp.input_linear", {"ffn_gate_shexp", "ffn_up_shexp"});
    if (checkpoint.config<size_t>("num_local_experts") == 0U) {  // The shared expert is then the whole FFN.
      checkpoint.rename({{"blk.#.ffn_*_shexp", "blk.#.ffn_*"}});
      hf::set(checkpoint, "feed_forward_length", hf::size(checkpoint, "shared_intermediate_size", 1024));
      hf::set(checkpoint, "expert_used_count", 0);
    }
    import_mixers(checkpoint);
    for (const auto& [name, key] : Checkpoint::NamePairs{{"embedding_multiplier", "embedding_scale"},
                                                         {"residual_multiplier", "residual_scale"},
                                                         {"attention_multiplier", "attention.scale"},
                                                         {"logits_scaling", "logit_scale"}}) {
      hf::set(checkpoint, key, checkpoint.config<double>(name).value_or(1));
    }
  }

  /// Imports the keys and tensors of the mixers.
  static void import_mixers(Checkpoint& checkpoint) {
    hf::import_mamba2(checkpoint, hf::size(checkpoint, "mamba_expand", 2) * hf::size(checkpoint, "hidden_size"),
                      hf::size(checkpoint, "mamba_n_heads", 128), hf::size(checkpoint, "mamba_n_groups", 1));
    checkpoint.import_keys({{"mamba_d_state", "ssm.state_size"}, {"mamba_d_conv", "ssm.conv_kernel"}});
    hf::forbid_unless(checkpoint, "mamba_conv_bias", "blk.#.ssm_conv1d.bias");
    hf::forbid_unless(checkpoint, "mamba_proj_bias", "blk.#.ssm_in.bias");
    hf::forbid_unless(checkpoint, "attention_bias", "blk.#.attn_q.bias");
    const size_t kv_heads = hf::size(checkpoint, "num_key_value_heads", hf::size(checkpoint, "num_attention_heads"));
    hf::set(checkpoint, "attention.head_count_kv", hf::by_layer(checkpoint, kv_heads, [&](size_t layer) {
              const auto type = checkpoint.metadata.find<std::string>("config.layer_types", layer);
              return type == "attention" || type == "full_attention";
            }));
    hf::set(checkpoint, "rope.scaling.finetuned", checkpoint.config<std::string>("position_embedding_type") == "rope");
  }

  static void to_gguf(auto& out) {
    for (const char* bias : {"blk.#.ssm_conv1d.bias", "blk.#.attn_output.bias"}) out.accept(bias);
  }
};

}  // namespace tfx
