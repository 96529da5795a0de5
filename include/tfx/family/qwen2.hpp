#pragma once

#include "tfx/family/standard_names.hpp"

namespace tfx {

/// Reads the Hugging Face folders of Qwen3, and is the base for the other Qwens.
struct QwenMapping {
  static void import(Checkpoint& checkpoint) {
    import_weights(checkpoint);
    hf::import_windows(checkpoint, checkpoint.config<size_t>("max_window_layers").value_or(0));
  }

  /// Imports all but the windows, which the mixtures of experts lay out in their own ways.
  static void import_weights(Checkpoint& checkpoint) {
    hf::supply_defaults(checkpoint, {{"max_position_embeddings", 32768},
                                     {"rms_norm_eps", 1e-6},
                                     {"use_sliding_window", false},
                                     {"sliding_window", 4096},
                                     {"max_window_layers", 28}});
    const auto type = checkpoint.config<std::string>("model_type");
    if (type == "qwen3") hf::supply_defaults(checkpoint, {{"head_dim", 128}});
    hf::require_plain_routing(checkpoint);
    hf::require_layer_types(checkpoint, {"full_attention", "sliding_attention"});
    hf::import_standard_names(checkpoint);
    hf::import_standard_experts(checkpoint);
    hf::require_whole_rotation(checkpoint);
    hf::import_rope(checkpoint);
    if (type == "qwen3" || type == "qwen3_moe") hf::forbid_unless(checkpoint, "attention_bias", "blk.#.attn_q.bias");
  }

  static void to_gguf(auto& out) { out.ignore_window(); }
};

/// Reads the Hugging Face folders of Qwen2.
struct Qwen2Mapping : QwenMapping {
  static void to_gguf(auto& out) {
    QwenMapping::to_gguf(out);
    out.assume("attention.key_length", out.width_per_head());
  }
};

/// Qwen 1.5, 2 and 2.5.
using Qwen2 = Family<"qwen2", Block<RmsNorm, Attention<Rope<Halves>, SlidingWindow>, GatedFfn<Silu>, Sequential>,
                     HuggingFace<Qwen2Mapping, "qwen2">, HiddenAct<Silu>>;

}  // namespace tfx
