#pragma once

#include "tfx/family/standard_names.hpp"

namespace tfx {

/// The norms of the latents keep their own epsilon, whatever the model's is.
struct DeepSeekLatentNorms {
  static constexpr double epsilon = 1e-6;
  static void prepare(Checkpoint& checkpoint) {
    constexpr std::string_view key = "attention.latent_norm_epsilon";
    if (!checkpoint.metadata.contains(checkpoint.key(key))) hf::set(checkpoint, key, epsilon);
  }
};

/// Reads the Hugging Face folders of DeepSeek-V2 and V3.
struct DeepSeekMapping {
  static void import(Checkpoint& checkpoint) {
    checkpoint.rename(
        {{"*.self_attn.*_a_layernorm", "*.attn_*_a_norm"}, {"*.self_attn.kv_a_proj_with_mqa", "*.attn_kv_a_mqa"}});
    const bool v2 = checkpoint.config<std::string>("model_type") == "deepseek_v2";
    v2 ? settle_v2_routing(checkpoint) : settle_v3_routing(checkpoint);
    hf::supply_defaults(checkpoint,
                        {{"max_position_embeddings", v2 ? 2048 : 4096}, {"rms_norm_eps", 1e-6}, {"q_lora_rank", 1536}});
    hf::require_values(checkpoint, {{"rope_interleave", true}});
    hf::import_prediction_layer(checkpoint);
    hf::import_standard_names(checkpoint);
    hf::forbid_unless(checkpoint, "attention_bias", "blk.#.attn_output.bias");
    hf::import_standard_experts(checkpoint);
    hf::require_whole_rotation(checkpoint);
    hf::import_rope(checkpoint);
    checkpoint.import_keys({{"q_lora_rank", "attention.q_lora_rank"},
                            {"kv_lora_rank", "attention.kv_lora_rank"},
                            {"v_head_dim", "attention.value_length"}});
    hf::set(checkpoint, "attention.key_length",
            hf::size(checkpoint, "qk_nope_head_dim") + hf::size(checkpoint, "qk_rope_head_dim"));
    hf::set(checkpoint, "expert_gating_func", v2 ? 1 : 2);
  }

  /// DeepSeek's own code and transformers disagree on what V2's `norm_topk_prob` does.
  static void settle_v2_routing(Checkpoint& checkpoint) {
    hf::require_text(checkpoint, "scoring_func", "softmax");
    hf::require_values(checkpoint, {{"norm_topk_prob", false}});
    if (checkpoint.config<std::string>("topk_method").value_or("greedy") == "greedy") {
      return hf::ignore(checkpoint, {"n_group", "topk_group"});
    }
    hf::require_text(checkpoint, "topk_method", "group_limited_greedy");
  }

  /// The defaults and limits of DeepSeek-V3's router.
  static void settle_v3_routing(Checkpoint& checkpoint) {
    hf::require_text(checkpoint, "scoring_func", "sigmoid");
    hf::require_text(checkpoint, "topk_method", "noaux_tc");
    hf::supply_defaults(checkpoint, {{"num_experts_per_tok", 8},
                                     {"norm_topk_prob", true},
                                     {"routed_scaling_factor", 2.5},
                                     {"n_group", 8},
                                     {"topk_group", 4}});
  }

  static void to_gguf(auto& out) {
    out.supply("attention.q_lora_rank", 0);
    out.supply("expert_shared_count", 0);
    out.assume("attention.layer_norm_rms_epsilon", DeepSeekLatentNorms::epsilon);
    if (std::abs(out.number("rope.scaling.yarn_attn_factor", 1) - 1) < 1e-6) {
      out.erase("rope.scaling.yarn_attn_factor");
    } else {
      out.warn("llama.cpp takes YaRN's mscale to equal mscale_all_dim, so its results differ");
    }
    if (out.count("expert_gating_func") == 1 &&
        out.count("expert_group_used_count", SIZE_MAX) < out.count("expert_group_count")) {
      out.warn("llama.cpp ranks a group of experts by its two best scores, not its best, so its results differ");
    }
  }
};

/// The gate of DeepSeek's routers. It is a softmax if the file does not say, but early files of GLM-4.7-Flash, known by
/// their sizes, need the sigmoid.
struct DeepSeekGate {
  static void configure(const Loader& loader, RoutingRule& rule) {
    rule.sigmoid =
        loader.vocabulary_size() == 154880 && (loader.size("block_count") == 47 || loader.size("block_count") == 48);
  }
};

/// DeepSeek-V2, V2-Lite, V3 and R1. YaRN's magnitude is in the attention scale, so cos and sin keep theirs.
using DeepSeek2 = Family<
    "deepseek2",
    Block<RmsNorm, LatentAttention<Rope<Adjacent>, RmsNorm>,
          OneOf<Moe<TopK<DeepSeekGate>, Silu, If<HasTensor<"ffn_up_shexp">, SharedExpert<Silu>>>, GatedFfn<Silu>>,
          Sequential>,
    Default<"rope.scaling.yarn_attn_factor", 1>, Refuse<"attention.temperature_scale">, DeepSeekLatentNorms,
    MultiTokenPrediction<>, HuggingFace<DeepSeekMapping, "deepseek_v2", "deepseek_v3">, HiddenAct<Silu>>;

}  // namespace tfx
