#pragma once

// DeepSeek-V4's folders keep the names of DeepSeek's own code, and their configs come in its spelling or in that of
// transformers.

#include "tfx/family/import_streams.hpp"

namespace tfx {

/// Reads the Hugging Face folders of DeepSeek-V4.
struct DeepSeek4Mapping {
  static void import(Checkpoint& checkpoint) {
    hf::supply_defaults(checkpoint, {{"max_position_embeddings", 1048576},
                                     {"rms_norm_eps", 1e-6},
                                     {"head_dim", 512},
                                     {"num_experts_per_tok", 6},
                                     {"routed_scaling_factor", 1.5}});
    hf::require_text(checkpoint, "scoring_func", "sqrtsoftplus");
    hf::require_values(checkpoint, {{"norm_topk_prob", true}, {"num_key_value_heads", 1}, {"mlp_bias", false}});
    hf::ignore(checkpoint, {"n_group", "topk_group"});
    import_names(checkpoint);
    hf::import_manifold_connections(checkpoint);
    hf::import_swiglu_limit(checkpoint);
    import_layers(checkpoint);
    import_rotations(checkpoint);
    hf::set(checkpoint, "attention.q_lora_rank", hf::size(checkpoint, "q_lora_rank", 1024));
    hf::set(checkpoint, "attention.sliding_window", hf::size(checkpoint, "sliding_window", 128));
    hf::set(checkpoint, "attention.output_group_count", hf::size(checkpoint, "o_groups", 8));
    hf::set(checkpoint, "attention.output_lora_rank", hf::size(checkpoint, "o_lora_rank", 1024));
    hf::set(checkpoint, "attention.indexer.head_count", hf::size(checkpoint, "index_n_heads", 64));
    hf::set(checkpoint, "attention.indexer.key_length", hf::size(checkpoint, "index_head_dim", 128));
    hf::set(checkpoint, "attention.indexer.top_k", hf::size(checkpoint, "index_topk", 512));
  }

  static void to_gguf(auto& out) {
    out.supply("expert_gating_func", 4);
    out.supply("expert_weights_norm", true);
    out.supply("embedding_length_out", out.count("hyper_connection.count") * out.count("embedding_length"));
    out.untie_head();
    out.checkpoint.edit("blk.#.ffn_gate_tid2eid", as_int32);
    if (std::ranges::any_of(out.numbers("attention.compress_ratios"),
                            [](double ratio) { return ratio != 0 && ratio != 4 && ratio != 128; })) {
      out.warn("llama.cpp cannot load compression ratios other than 4 and 128");
    }
  }

 private:
  static void import_names(Checkpoint& checkpoint) {
    checkpoint.erase("mtp.*");
    checkpoint.rename({{"model.*", "*"},
                       {"layers.*", "blk.*"},
                       {"embed", "token_embd"},
                       {"embed_tokens", "token_embd"},
                       {"norm", "output_norm"},
                       {"head", "output"},
                       {"hc_head_*", "output_hc_*"},
                       {"hc_head.hc_*", "output_hc_*"},
                       {"*.attn.indexer.compressor.*", "*.indexer_compressor_*"},
                       {"*.attn.compressor.*", "*.attn_compressor_*"},
                       {"*_compressor_w*", "*_compressor_*"},
                       {"*.attn.indexer.wq_b", "*.indexer.attn_q_b"},
                       {"*.attn.indexer.weights_proj", "*.indexer.proj"},
                       {"*.attn.attn_sink", "*.attn_sinks"},
                       {"*.attn.q_norm", "*.attn_q_a_norm"},
                       {"*.attn.kv_norm", "*.attn_kv_a_norm"},
                       {"*.attn.norm", "*.attn_kv_a_norm"},
                       {"*.attn.wo_*", "*.attn_output_*"},
                       {"*.attn.w*", "*.attn_*"},
                       {"*.ffn.gate.bias", "*.exp_probs_b.bias"},
                       {"*.ffn.gate.tid2eid", "*.ffn_gate_tid2eid"},
                       {"*.ffn.shared_experts.w1", "*.ffn_gate_shexp"},
                       {"*.ffn.shared_experts.w2", "*.ffn_down_shexp"},
                       {"*.ffn.shared_experts.w3", "*.ffn_up_shexp"},
                       {"*.ffn.*", "*.mlp.*"}});
    hf::add_weight_suffix(checkpoint, {"output_hc_*", "*_ape", "*.attn_sinks", "*_tid2eid"});
    hf::import_standard_names(checkpoint);
    hf::import_standard_experts(checkpoint);
  }

  static void import_layers(Checkpoint& checkpoint) {
    constexpr std::string_view sparse = "compressed_sparse_attention", heavy = "heavily_compressed_attention";
    hf::require_layer_types(checkpoint, {"sliding_attention", sparse, heavy});
    const auto rate = [&](std::string_view type, std::string_view older, size_t usual) {
      return hf::size(checkpoint, older, hf::size(checkpoint, fmt::format("compress_rates.{}", type), usual));
    };
    const size_t layers = hf::size(checkpoint, "num_hidden_layers");
    std::vector<int64_t> ratios(layers);
    size_t hashed = 0;
    for (size_t i = 0; i < layers; ++i) {
      auto type = checkpoint.metadata.find<std::string>("config.layer_types", i);
      if (!type) {
        const size_t usual = i >= 2 && i % 2 == 1 ? 4 : 128;
        const size_t stated = checkpoint.metadata.find<size_t>("config.compress_ratios", i).value_or(usual);
        if (stated != 0 && stated != 4 && stated != 128) {
          throw Error(ErrorCode::unsupported, "'compress_ratios' in config.json has {}, not 0, 4 or 128", stated);
        }
        type = stated == 4 ? sparse : stated == 128 ? heavy : "";
      }
      if (type == sparse) ratios[i] = static_cast<int64_t>(rate(sparse, "compress_rate_csa", 4));
      if (type == heavy) ratios[i] = static_cast<int64_t>(rate(heavy, "compress_rate_hca", 128));

      const auto experts = checkpoint.metadata.find<std::string>("config.mlp_layer_types", i);
      const bool hashes =
          experts ? experts == "hash_moe" : i < checkpoint.config<size_t>("num_hash_layers").value_or(3);
      if (hashes && hashed++ != i) {
        throw Error(ErrorCode::unsupported, "'mlp_layer_types' in config.json has 'hash_moe' after another type");
      }
    }
    hf::set(checkpoint, "attention.compress_ratios", std::move(ratios));
    hf::set(checkpoint, "hash_layer_count", hashed);
  }

  /// Scaling applies only to the layers that compress. transformers saves their settings and the others' apart.
  static void import_rotations(Checkpoint& checkpoint) {
    const bool apart = checkpoint.metadata.contains_prefix("config.rope_parameters.compress.");
    const std::string object = checkpoint.metadata.contains_prefix("config.rope_scaling.") ? "rope_scaling."
                               : apart                                                     ? "rope_parameters.compress."
                                                                                           : "rope_parameters.";
    const auto number = [&](const std::string& name, double usual) {
      return checkpoint.config<double>(name).value_or(usual);
    };
    const auto head = static_cast<double>(hf::head_size(checkpoint));
    const double share = number("rope_parameters.main.partial_rotary_factor",
                                number("partial_rotary_factor", number("qk_rope_head_dim", head / 8) / head));
    hf::require_text(checkpoint, "rope_parameters.main.rope_type", "default");
    hf::require_values(checkpoint, {{"rope_parameters.compress.partial_rotary_factor", share},
                                    {object + "attention_factor", 1},
                                    {object + "truncate", true}});
    hf::set(checkpoint, "rope.dimension_count", std::floor(head * share));
    hf::set(checkpoint, "rope.freq_base", number("rope_parameters.main.rope_theta", number("rope_theta", 10000)));
    hf::set(checkpoint, "attention.compress_rope_freq_base",
            number("rope_parameters.compress.rope_theta", number("compress_rope_theta", 160000)));

    const std::string type = object + (checkpoint.config<std::string>(object + "rope_type") ? "rope_type" : "type");
    if (checkpoint.config<std::string>(type).value_or("default") == "default") return;
    hf::require_text(checkpoint, type, "yarn");
    if (apart && !checkpoint.config<double>(object + "attention_factor")) {
      throw Error(ErrorCode::unsupported, "'{}attention_factor' in config.json must be stated as 1", object);
    }
    checkpoint.import_keys({{type, "rope.scaling.type"},
                            {object + "factor", "rope.scaling.factor"},
                            {object + "original_max_position_embeddings", "rope.scaling.original_context_length"}});
    hf::set(checkpoint, "rope.scaling.yarn_beta_fast", number(object + "beta_fast", 32));
    hf::set(checkpoint, "rope.scaling.yarn_beta_slow", number(object + "beta_slow", 1));
  }

  static Tensor as_int32(const Tensor& indices) {
    const std::vector<float> values = indices.values();
    const auto narrow = std::make_shared<std::vector<int32_t>>(values.size());
    std::ranges::transform(values, narrow->begin(), [](float index) { return static_cast<int32_t>(index); });
    return {Format::named("I32"), indices.shape(), {narrow, reinterpret_cast<const std::byte*>(narrow->data())}};
  }
};

}  // namespace tfx
