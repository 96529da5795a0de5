#pragma once

#include "tfx/family/import_recurrent.hpp"

namespace tfx {

/// The mapping from a Hugging Face folder of Kimi Linear to GGUF's terms.
struct KimiLinearMapping {
  static void import(Checkpoint& checkpoint) {
    hf::respell(checkpoint, {{"model_max_length", "max_position_embeddings"},
                             {"moe_renormalize", "norm_topk_prob"},
                             {"num_expert_group", "n_group"},
                             {"num_experts_per_token", "num_experts_per_tok"}});
    hf::require_text(checkpoint, "moe_router_activation_func", "sigmoid");
    hf::require_values(checkpoint, {{"mla_use_nope", true}});
    import_layers(checkpoint, hf::size(checkpoint, "qk_rope_head_dim", 64));

    hf::require_layer_types(checkpoint, {"full_attention", "linear_attention"});
    const auto listed = checkpoint.config<std::vector<int64_t>>("linear_attn_config.full_attn_layers");  // from 1
    hf::set(checkpoint, "attention.head_count_kv", hf::by_layer(checkpoint, 1, [&](size_t layer) {
              const auto type = checkpoint.metadata.find<std::string>("config.layer_types", layer);
              if (type) return type == "full_attention";
              return listed ? std::ranges::count(*listed, static_cast<int64_t>(layer + 1)) > 0
                            : layer > 0 && layer % 4 == 0;
            }));
  }

  /// Imports all but which layer is of which kind. `shared_key` is the size of the key that attention's heads share.
  static void import_layers(Checkpoint& checkpoint, size_t shared_key) {
    hf::respell(checkpoint, {{"linear_attn_config.head_dim", "linear_head_dim"},
                             {"linear_attn_config.num_heads", "linear_num_heads"},
                             {"linear_attn_config.short_conv_kernel_size", "linear_conv_kernel_dim"}});
    hf::supply_defaults(checkpoint, {{"max_position_embeddings", 1048576},
                                     {"rms_norm_eps", 1e-5},
                                     {"num_experts_per_tok", 8},
                                     {"routed_scaling_factor", 2.446},
                                     {"topk_group", 1}});
    checkpoint.rename({{"*.block_sparse_moe.*", "*.mlp.*"},
                       {"*.forget_gate.*", "*.*"},
                       {"*.self_attn.o_norm", "*.ssm_norm"},
                       {"*.self_attn.*_conv1d", "*.ssm_conv1d_*"},
                       {"*.self_attn.b_proj", "*.ssm_beta"},
                       {"*.self_attn.f_*_proj", "*.ssm_f_*"},
                       {"*.self_attn.g_*_proj", "*.ssm_g_*"},
                       {"*.self_attn.*_a_layernorm", "*.attn_*_a_norm"},
                       {"*.self_attn.kv_a_proj_with_mqa", "*.attn_kv_a_mqa"}});
    hf::import_standard_names(checkpoint);
    hf::import_standard_experts(checkpoint);
    hf::forbid_unless(checkpoint, "attention_bias", "blk.#.attn_output.bias");
    hf::import_decays(checkpoint, "self_attn");
    hf::split_rows(checkpoint, "self_attn.conv1d", {"ssm_conv1d_q", "ssm_conv1d_k", "ssm_conv1d_v"});

    checkpoint.import_keys({{"q_lora_rank", "attention.q_lora_rank"}});
    hf::set(checkpoint, "attention.kv_lora_rank", hf::size(checkpoint, "kv_lora_rank", 512));
    hf::set(checkpoint, "attention.key_length", hf::size(checkpoint, "qk_nope_head_dim", 128) + shared_key);
    hf::set(checkpoint, "attention.value_length", hf::size(checkpoint, "v_head_dim", 128));
    hf::set(checkpoint, "rope.dimension_count", shared_key);
    hf::set(checkpoint, "kda.head_count", hf::size(checkpoint, "linear_num_heads", 32));
    hf::set(checkpoint, "kda.head_dim", hf::size(checkpoint, "linear_head_dim", 128));
    hf::set(checkpoint, "ssm.conv_kernel", hf::size(checkpoint, "linear_conv_kernel_dim", 4));
    hf::set(checkpoint, "expert_gating_func", 2);
  }

  static void to_gguf(auto& out) {
    out.assume("kda.head_count", out.count("attention.head_count"));
    out.assume("expert_weights_norm", true);
    out.untie_head();
  }
};

}  // namespace tfx
