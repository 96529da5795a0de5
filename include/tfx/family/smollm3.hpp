#pragma once

#include "tfx/family/import_layers.hpp"
#include "tfx/family/llama.hpp"

namespace tfx {

/// Reads the Hugging Face folders of SmolLM3.
struct SmolLm3Mapping {
  static void import(Checkpoint& checkpoint) {
    hf::supply_defaults(checkpoint, {{"max_position_embeddings", 32768},
                                     {"rms_norm_eps", 1e-6},
                                     {"num_key_value_heads", 4},
                                     {"rope_theta", 2e6},
                                     {"use_sliding_window", false}});
    hf::require_whole_rotation(checkpoint);
    hf::require_layer_types(checkpoint, {"full_attention", "sliding_attention"});
    hf::forbid_unless(checkpoint, "attention_bias", "*.q_proj.bias");
    hf::forbid_unless(checkpoint, "mlp_bias", "*.up_proj.bias");
    LlamaMapping::import(checkpoint);
    const std::vector<int64_t> rotates = hf::import_rope_pattern(checkpoint);
    hf::import_windows(checkpoint, [&](size_t layer) { return rotates[layer] == 0; });
  }

  static void to_gguf(auto& out) {
    out.ignore_window();
    out.imply("rope.pattern", hf::all_but_every(4));
  }
};

/// SmolLM3 is a Llama whose every fourth layer has no positions.
using SmolLm3 = Family<
    "smollm3",
    Block<RmsNorm, Attention<OneOf<When<InPattern<"rope.pattern", 4>, Rope<Adjacent>>, NoPosition>, SlidingWindow>,
          GatedFfn<Silu>, Sequential>,
    HuggingFace<SmolLm3Mapping, "smollm3">, HiddenAct<Silu>>;

}  // namespace tfx
