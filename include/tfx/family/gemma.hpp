#pragma once

#include "tfx/family/standard_names.hpp"

namespace tfx {

/// Reads the Hugging Face folders of the first Gemma.
struct GemmaMapping {
  static void import(Checkpoint& checkpoint) {
    // The first releases say "gelu" and mean its tanh form.
    if (checkpoint.config<std::string>("hidden_act") == "gelu") hf::ignore(checkpoint, {"hidden_act"});
    import_weights(checkpoint);
  }

  /// The steps that all Gemmas share, such as adding 1 to the weights of the norms.
  static void import_weights(Checkpoint& checkpoint) {
    hf::supply_defaults(checkpoint, {{"max_position_embeddings", 8192}, {"rms_norm_eps", 1e-6}, {"head_dim", 256}});
    hf::import_standard_names(checkpoint);
    hf::forbid_unless(checkpoint, "attention_bias", "blk.#.attn_q.bias");
    hf::require_whole_rotation(checkpoint);
    hf::import_rope(checkpoint);
    hf::map_values(checkpoint, "*_norm", [](float w) { return w + 1; });
  }

  static void to_gguf(auto& out) { out.tie_head(); }
};

/// The first Gemma.
using Gemma = Family<"gemma", Block<RmsNorm, Attention<Rope<Halves>>, GatedFfn<GeluTanh>, Sequential>,
                     Embed<ScaledEmbedding>, HuggingFace<GemmaMapping, "gemma">, HiddenAct<GeluTanh>>;

}  // namespace tfx
