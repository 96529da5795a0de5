#pragma once

#include "tfx/family/import_recurrent.hpp"

namespace tfx {

/// The mapping from a Hugging Face folder of Nemotron-H to GGUF's terms.
struct NemotronHMapping {
  static void import(Checkpoint& checkpoint) {
    const std::string pattern = layer_pattern(checkpoint);
    const bool has_experts = pattern.find('E') != std::string::npos;
    if (has_experts) checkpoint.metadata.set("general.architecture", std::string("nemotron_h_moe"));
    checkpoint.metadata.set("config.num_hidden_layers", pattern.size());
    const size_t layers = hf::size(checkpoint, "num_hidden_layers");
    hf::respell(checkpoint, {{"layer_norm_epsilon", "rms_norm_eps"},
                             {"mamba_n_groups", "n_groups"},
                             {"mamba_d_conv", "conv_kernel"},
                             {"mamba_dt_limit", "time_step_limit"},
                             {"mamba_conv_bias", "use_conv_bias"}});
    hf::supply_defaults(checkpoint, {{"max_position_embeddings", 4096},
                                     {"rms_norm_eps", 1e-5},
                                     {"head_dim", 128},
                                     {"ssm_state_size", 128},
                                     {"conv_kernel", 4},
                                     {"use_conv_bias", true},
                                     {"num_experts_per_tok", 2},
                                     {"norm_topk_prob", true}});
    hf::require_text(checkpoint, "mlp_hidden_act", "relu2");
    hf::require_text(checkpoint, "mamba_hidden_act", "silu");

    // Each layer calls its one module `mixer`, whatever that is.
    checkpoint.erase("mtp.*");
    checkpoint.rename({{"backbone.*", "model.*"},
                       {"model.embeddings", "token_embd"},
                       {"model.norm_f", "output_norm"},
                       {"model.layers.#.norm", "blk.#.attn_norm"},
                       {"*.mixer.fc1_latent_proj", "*.ffn_latent_down"},
                       {"*.mixer.fc2_latent_proj", "*.ffn_latent_up"}});
    for (size_t layer = 0; layer < layers; ++layer) {
      const char* module = pattern[layer] == 'M' ? "mamba" : pattern[layer] == '*' ? "self_attn" : "mlp";
      checkpoint.rename({{fmt::format("model.layers.{}.mixer.*", layer), fmt::format("blk.{}.{}.*", layer, module)}});
    }
    hf::import_standard_names(checkpoint);
    if (has_experts) hf::import_standard_experts(checkpoint);
    const size_t heads = hf::size(checkpoint, "mamba_num_heads", 128);
    hf::import_mamba2(checkpoint, heads * hf::size(checkpoint, "mamba_head_dim", 64), heads,
                      hf::size(checkpoint, "n_groups", 8));
    checkpoint.import_keys({{"ssm_state_size", "ssm.state_size"},
                            {"conv_kernel", "ssm.conv_kernel"},
                            {"moe_latent_size", "moe_latent_size"}});
    hf::forbid_unless(checkpoint, "use_conv_bias", "blk.#.ssm_conv1d.bias");
    hf::forbid_unless(checkpoint, "use_bias", "blk.#.ssm_in.bias");
    hf::forbid_unless(checkpoint, "mlp_bias", "blk.#.ffn_up*.bias");

    std::vector<int64_t> kv_heads(layers), hidden(layers);
    for (size_t layer = 0; layer < layers; ++layer) {
      if (pattern[layer] == '*') kv_heads[layer] = static_cast<int64_t>(hf::size(checkpoint, "num_key_value_heads", 8));
      if (pattern[layer] == '-') hidden[layer] = static_cast<int64_t>(hf::size(checkpoint, "intermediate_size"));
      if (pattern[layer] == 'E') hidden[layer] = static_cast<int64_t>(hf::size(checkpoint, "moe_intermediate_size"));
    }
    hf::set(checkpoint, "attention.head_count_kv", std::move(kv_heads));
    hf::set(checkpoint, "feed_forward_length", std::move(hidden));
  }

  /// Returns a letter for each layer: M for Mamba-2, * for attention, - for an MLP and E for experts.
  static std::string layer_pattern(Checkpoint& checkpoint) {
    hf::respell(checkpoint, {{"layers_block_type", "layer_types"}});
    hf::require_layer_types(checkpoint, {"mamba", "linear_attention", "attention", "full_attention", "mlp", "moe"});
    std::string pattern;
    for (const std::string& type :
         checkpoint.config<std::vector<std::string>>("layer_types").value_or(std::vector<std::string>{})) {
      pattern += type == "mlp" ? '-' : type == "moe" ? 'E' : type == "mamba" || type == "linear_attention" ? 'M' : '*';
    }
    if (pattern.empty()) pattern = checkpoint.config<std::string>("hybrid_override_pattern").value_or("ME*-");
    if (pattern.find_first_not_of("M*-E") == std::string::npos) return pattern;
    throw Error(ErrorCode::unsupported,
                "'hybrid_override_pattern' in config.json may have only the letters M, *, - and E");
  }

  static void to_gguf(auto& out) {
    for (const char* bias : {"blk.#.ssm_conv1d.bias", "blk.#.ffn_up.bias", "blk.#.ffn_down.bias"}) out.accept(bias);
    if (out.count("expert_count") != 0 && !out.checkpoint.names("blk.#.ffn_up").empty()) {
      out.warn("llama.cpp cannot load this architecture with both experts and dense FFNs");
    }
  }
};

}  // namespace tfx
