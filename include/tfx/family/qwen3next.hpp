#pragma once

#include "tfx/family/standard_names.hpp"

namespace tfx {

/// Reads the Hugging Face folders of Qwen3-Next.
struct Qwen3NextMapping {
  static void import(Checkpoint& checkpoint) {
    hf::supply_defaults(checkpoint, {{"num_experts_per_tok", 10}, {"norm_topk_prob", true}});
    hf::require_plain_routing(checkpoint);
    import_mixers(checkpoint);
    hf::import_standard_experts(checkpoint);
  }

  /// Imports all but the experts. Qwen3.5 does the same.
  static void import_mixers(Checkpoint& checkpoint) {
    hf::import_prediction_layer(checkpoint);
    hf::supply_defaults(
        checkpoint,
        {{"max_position_embeddings", 32768}, {"rms_norm_eps", 1e-6}, {"head_dim", 256}, {"linear_conv_kernel_dim", 4}});
    hf::require_layer_types(checkpoint, {"full_attention", "linear_attention"});
    hf::import_standard_names(checkpoint);
    hf::forbid_unless(checkpoint, "attention_bias", "blk.#.attn_q.bias");
    hf::import_rope(checkpoint, 10000, 0.25);
    checkpoint.import_keys({{"linear_conv_kernel_dim", "ssm.conv_kernel"},
                            {"linear_key_head_dim", "ssm.state_size"},
                            {"linear_num_key_heads", "ssm.group_count"},
                            {"linear_num_value_heads", "ssm.time_step_rank"},
                            {"full_attention_interval", "full_attention_interval"}});
    hf::set(checkpoint, "ssm.inner_size",
            hf::size(checkpoint, "linear_value_head_dim") * hf::size(checkpoint, "linear_num_value_heads"));
    hf::import_layer_types(checkpoint, "attention.recurrent_layers", "linear_attention");

    for (const char* norms : {"*_norm", "*.nextn.enorm", "*.nextn.hnorm"}) {  // all but linear_attn.norm
      hf::map_values(checkpoint, norms, [](float w) { return w + 1; });
    }
    hf::map_values(checkpoint, "*.A_log", [](float a) { return -std::exp(a); });
    checkpoint.rename({{"*.linear_attn.in_proj_qkvz", "*.ssm_in"},
                       {"*.linear_attn.in_proj_ba", "*.ssm_ba"},
                       {"*.linear_attn.A_log", "*.ssm_a"},
                       {"*.linear_attn.dt_bias", "*.ssm_dt.bias"},
                       {"*.linear_attn.out_proj", "*.ssm_out"},
                       {"*.linear_attn.*", "*.ssm_*"}});
  }

  static void to_gguf(auto& out) {
    out.checkpoint.rename({{"blk.#.ffn_norm", "blk.#.post_attention_norm"}});
    out.assume("ssm.inner_size", out.count("ssm.state_size") * out.count("ssm.time_step_rank"));
    out.assume("expert_weights_norm", true);
    out.assume("leading_dense_block_count", 0);
  }
};

/// The prediction layer of Qwen's hybrids has attention, whatever the pattern of the other layers would give it.
using QwenPrediction =
    MultiTokenPrediction<Ignore<"attention.recurrent_layers">, Default<"attention.recurrent_layers", 0>>;

/// Qwen3-Next, a hybrid of the gated delta rule and attention.
using Qwen3Next =
    Family<"qwen3next",
           Block<RmsNorm, OneOf<GatedDeltaNet<RmsNorm>, Attention<Rope<Halves>, QkNorm<RmsNorm>, OutputGate>>,
                 OneOf<Moe<TopK<SoftmaxGate, Renormalize>, Silu, SigmoidScaled<SharedExpert<Silu>>>, GatedFfn<Silu>>,
                 Sequential>,
           Rename<"blk.#.post_attention_norm", "blk.#.ffn_norm">, QwenPrediction,
           HuggingFace<Qwen3NextMapping, "qwen3_next">, HiddenAct<Silu>>;

}  // namespace tfx
