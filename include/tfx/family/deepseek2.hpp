#pragma once

#include "tfx/family/standard_names.hpp"

namespace tfx {

struct DeepSeekMapping {
  static void import(Checkpoint& checkpoint) {
    checkpoint.rename(
        {{"*.self_attn.*_a_layernorm", "*.attn_*_a_norm"}, {"*.self_attn.kv_a_proj_with_mqa", "*.attn_kv_a_mqa"}});
    hf::import_standard_names(checkpoint);
    hf::import_standard_experts(checkpoint);
    hf::import_rope(checkpoint);
    checkpoint.import_keys({{"q_lora_rank", "attention.q_lora_rank"},
                            {"kv_lora_rank", "attention.kv_lora_rank"},
                            {"v_head_dim", "attention.value_length"}});
    hf::set(checkpoint, "attention.key_length",
            hf::size(checkpoint, "qk_nope_head_dim") + hf::size(checkpoint, "qk_rope_head_dim"));
    hf::set(checkpoint, "expert_gating_func", checkpoint.config<std::string>("model_type") == "deepseek_v2" ? 1 : 2);
    if (checkpoint.config<std::string>("topk_method") == "greedy") hf::set(checkpoint, "expert_group_count", 1);
    if (checkpoint.config<bool>("rope_interleave") == false) {
      throw Error(ErrorCode::unsupported, "rope_interleave must be true");
    }
  }

  static void to_gguf(auto& out) {
    out.supply("attention.q_lora_rank", 0);
    out.supply("expert_shared_count", 0);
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

/// Softmax, for a file that does not say; but early files of GLM-4.7-Flash, known by their sizes, need the sigmoid.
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
    Default<"rope.scaling.yarn_attn_factor", 1>, Refuse<"attention.temperature_scale">,
    HuggingFace<DeepSeekMapping, "deepseek_v2", "deepseek_v3">, HiddenAct<Silu>>;

}  // namespace tfx
