#pragma once

#include "tfx/family/import_experts.hpp"
#include "tfx/family/import_layers.hpp"

namespace tfx {

/// Reads the Hugging Face folders of gpt-oss.
struct GptOssMapping {
  static void import(Checkpoint& checkpoint) {
    hf::supply_defaults(checkpoint, {{"max_position_embeddings", 131072},
                                     {"rms_norm_eps", 1e-5},
                                     {"head_dim", 64},
                                     {"sliding_window", 128},
                                     {"num_experts_per_tok", 4},
                                     {"attention_bias", true}});
    hf::supply_yarn(checkpoint, {{"factor", 32}, {"original_max_position_embeddings", 4096}, {"truncate", false}});
    hf::require_values(checkpoint, {{"swiglu_limit", 7}, {"swiglu_alpha", 1.702}});
    hf::require_whole_rotation(checkpoint);
    hf::import_standard_names(checkpoint);
    hf::require_if(checkpoint, "attention_bias", "blk.#.attn_q.bias");
    checkpoint.rename({{"*.self_attn.sinks", "*.attn_sinks.weight"}, {"*.mlp.router", "*.ffn_gate_inp"}});
    hf::import_transposed_experts(checkpoint, hf::GateAndUp::alternating);
    hf::import_standard_experts(checkpoint);
    hf::import_window_pattern(checkpoint, 2);
    hf::set(checkpoint, "rope.scaling.yarn_truncate", true);  // A config says if it is not.
    hf::import_rope(checkpoint, 150000);
  }

  static void to_gguf(auto& out) {
    out.checkpoint.rename({{"blk.#.ffn_norm", "blk.#.post_attention_norm"}});
    out.accept("blk.#.*.bias");
    out.untie_head();
    out.imply("attention.sliding_window_pattern", hf::all_but_every(2));
  }
};

/// gpt-oss does not round the ends of YaRN's ramp to whole pairs, and its GGUF files do not say so.
using GptOss = Family<"gpt-oss",
                      Block<RmsNorm, Attention<Rope<Halves>, WindowPattern<2>, Sinks>,
                            Moe<TopK<SoftmaxGate, Renormalize>, ClampedSwiglu>, Sequential>,
                      Rename<"blk.#.post_attention_norm", "blk.#.ffn_norm">, Default<"rope.scaling.yarn_truncate", 0>,
                      HuggingFace<GptOssMapping, "gpt_oss">>;

}  // namespace tfx
