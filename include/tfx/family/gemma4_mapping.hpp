#pragma once

// How Gemma 4's folders and files spell what family/gemma4.hpp composes.

#include "tfx/family/import_layers.hpp"
#include "tfx/io/layers.hpp"

namespace tfx {

/// Reads the Hugging Face folders of Gemma 4.
struct Gemma4Mapping {
  static void import(Checkpoint& checkpoint) {
    hf::keep_text_model(checkpoint);
    hf::supply_defaults(checkpoint, {{"max_position_embeddings", 131072},
                                     {"rms_norm_eps", 1e-6},
                                     {"num_attention_heads", 8},
                                     {"num_key_value_heads", 4},
                                     {"head_dim", 256},
                                     {"sliding_window", 512},
                                     {"hidden_size_per_layer_input", 256}});
    hf::set_config(checkpoint, "hidden_act",
                   checkpoint.config<std::string>("hidden_activation").value_or("gelu_pytorch_tanh"));
    hf::require_text(checkpoint, "use_bidirectional_attention", "vision");  // That concerns only an image's tokens.
    hf::ignore(checkpoint, {"use_bidirectional_attention"});
    import_tensors(checkpoint);
    checkpoint.import_keys({{"num_kv_shared_layers", "attention.shared_kv_layers"},
                            {"hidden_size_per_layer_input", "embedding_length_per_layer_input"},
                            {"final_logit_softcapping", "final_logit_softcapping"},
                            {"top_k_experts", "expert_used_count"}});

    std::vector<int64_t> local = hf::layers_of_type(checkpoint, "sliding_attention", hf::all_but_every(6));
    local.back() = 0;  // transformers makes the last layer global, whatever the config lists.
    import_sizes(checkpoint, local);
    hf::import_window_pattern(checkpoint, std::move(local));
    import_rope(checkpoint);
  }

  static void to_gguf(auto& out) { out.accept("rope_freqs"); }

 private:
  static void import_tensors(Checkpoint& checkpoint) {
    hf::import_sandwich_norms(checkpoint);
    hf::import_standard_names(checkpoint);
    checkpoint.rename({{"model.embed_tokens_per_layer", "per_layer_token_embd"},
                       {"model.per_layer_model_projection", "per_layer_model_proj"},
                       {"model.per_layer_projection_norm", "per_layer_proj_norm"},
                       {"blk.#.per_layer_input_gate", "blk.#.inp_gate"},
                       {"blk.#.per_layer_projection", "blk.#.proj"},
                       {"blk.#.post_per_layer_input_norm", "blk.#.post_norm"},
                       {"blk.#.layer_scalar", "blk.#.layer_output_scale.weight"},
                       {"blk.#.pre_feedforward_layernorm_#", "blk.#.pre_ffw_norm_#"},
                       {"blk.#.post_feedforward_layernorm_#", "blk.#.post_ffw_norm_#"},
                       {"blk.#.router.proj", "blk.#.ffn_gate_inp"},
                       {"blk.#.router.scale", "blk.#.ffn_gate_inp.scale"},
                       {"blk.#.router.per_expert_scale", "blk.#.ffn_down_exps.scale"},
                       {"blk.#.experts.*", "blk.#.mlp.experts.*"}});
    hf::import_standard_experts(checkpoint);
    hf::require_if(checkpoint, "enable_moe_block", "blk.#.ffn_gate_inp");
    hf::forbid_unless(checkpoint, "attention_bias", "blk.#.attn_q.bias");
  }

  /// transformers 5.27 saves the global layers' sizes for each of them. The tensors' shapes show if they differ.
  static void lift_global_sizes(Checkpoint& checkpoint) {
    if (checkpoint.config<bool>("attention_k_eq_v") != true) hf::ignore(checkpoint, {"num_global_key_value_heads"});
    std::vector<std::string> by_layer;
    for (const auto& [key, value] : checkpoint.metadata.entries()) {
      if (key.starts_with("config.per_layer_config.")) by_layer.push_back(key);
    }
    for (const std::string& key : by_layer) {
      const bool is_size = key.ends_with(".head_dim");
      if (!is_size && !key.ends_with(".num_key_value_heads")) continue;
      hf::set_config(checkpoint, is_size ? "global_head_dim" : "num_global_key_value_heads",
                     checkpoint.metadata.get<size_t>(key));
      checkpoint.metadata.erase(key);
    }
  }

  static void import_sizes(Checkpoint& checkpoint, const std::vector<int64_t>& local) {
    lift_global_sizes(checkpoint);
    const size_t local_size = hf::head_size(checkpoint), global_size = hf::size(checkpoint, "global_head_dim", 512);
    for (const char* key : {"attention.key_length", "attention.value_length", "rope.dimension_count"}) {
      hf::set(checkpoint, fmt::format("{}_swa", key), local_size);
      hf::set(checkpoint, key, global_size);
    }
    hf::set_config(checkpoint, "head_dim", global_size);

    const size_t local_heads = hf::size(checkpoint, "num_key_value_heads");
    const size_t global_heads = hf::size(checkpoint, "num_global_key_value_heads", local_heads);
    const size_t hidden = hf::size(checkpoint, "intermediate_size");
    const size_t doubled = checkpoint.config<bool>("use_double_wide_mlp") == true
                               ? checkpoint.config<size_t>("num_kv_shared_layers").value_or(0)
                               : 0;
    std::vector<int64_t> heads(local.size()), widths(local.size());
    for (size_t layer = 0; layer < local.size(); ++layer) {
      heads[layer] = static_cast<int64_t>(local[layer] != 0 ? local_heads : global_heads);
      widths[layer] = static_cast<int64_t>(local.size() - layer <= doubled ? 2 * hidden : hidden);
    }
    hf::set(checkpoint, "attention.head_count_kv", std::move(heads));
    hf::set(checkpoint, "feed_forward_length", std::move(widths));
  }

  /// Proportional RoPE turns only the first pairs of a whole head. GGUF stops the others with huge divisors.
  static void import_rope(Checkpoint& checkpoint) {
    hf::require_values(checkpoint, {{"partial_rotary_factor", 1}});
    const bool stated = checkpoint.metadata.contains_prefix("config.rope_parameters.");
    hf::split_local_rope(checkpoint, 10000);
    const auto setting = [&](std::string_view name, double fallback) {
      return checkpoint.config<double>(fmt::format("rope_parameters.{}", name)).value_or(fallback);
    };
    const size_t pairs = hf::head_size(checkpoint) / 2;
    size_t turned = pairs;
    if (!stated || checkpoint.config<std::string>("rope_parameters.rope_type") == "proportional") {
      const double share = std::clamp(setting("partial_rotary_factor", stated ? 1 : 0.25), 0.0, 1.0);
      turned = static_cast<size_t>(share * static_cast<double>(pairs));
      hf::set_config(checkpoint, "rope_parameters.rope_type", setting("factor", 1) == 1 ? "default" : "linear");
      hf::ignore(checkpoint, {"rope_parameters.partial_rotary_factor"});
    }
    hf::require_whole_rotation(checkpoint);
    hf::import_rope(checkpoint, 1e6);
    std::vector<float> divisors(pairs, 1e30F);
    std::fill_n(divisors.begin(), turned, 1.0F);
    checkpoint.tensors.try_emplace("rope_freqs.weight", Tensor::from(divisors, {pairs}));
  }
};

/// An option of the family. It names the router's two vectors, which files store as the scales of matrices, and drops
/// the unused keys and values that some files keep in the layers that share another's.
struct Gemma4Tensors {
  static void prepare(Checkpoint& checkpoint) {
    checkpoint.rename({{"blk.#.ffn_gate_inp.scale", "blk.#.ffn_gate_inp_norm.weight"},
                       {"blk.#.ffn_down_exps.scale", "blk.#.expert_scales.weight"}});
    const auto count = [&](std::string_view key) {
      return checkpoint.metadata.find<size_t>(checkpoint.key(key)).value_or(0);
    };
    const size_t layers = count("block_count"),
                 first_sharing = layers - std::min(layers, count("attention.shared_kv_layers"));
    for (const char* pattern : {"blk.#.attn_k", "blk.#.attn_k_norm", "blk.#.attn_v"}) {
      for (const std::string& name : checkpoint.names(pattern)) {
        if (detail::layer_of(name) >= first_sharing && detail::layer_of(name) < layers) checkpoint.tensors.erase(name);
      }
    }
  }
};

}  // namespace tfx
