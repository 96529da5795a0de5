#pragma once

#include "tfx/family/standard_names.hpp"

namespace tfx {

/// Reads the Hugging Face folders of Phi-2.
struct Phi2Mapping {
  static void import(Checkpoint& checkpoint) {
    hf::supply_defaults(checkpoint, {{"max_position_embeddings", 2048}, {"layer_norm_eps", 1e-5}});
    hf::require_values(checkpoint, {{"qk_layernorm", false}});
    hf::import_standard_names(checkpoint);
    checkpoint.rename({{"model.final_layernorm", "output_norm"},
                       {"blk.#.self_attn.dense", "blk.#.attn_output"},
                       {"blk.#.mlp.fc1", "blk.#.ffn_up"},
                       {"blk.#.mlp.fc2", "blk.#.ffn_down"}});
    hf::import_rope(checkpoint, 10000, 0.5);
  }

  static void to_gguf(auto& out) {
    out.accept("*.bias");
    out.untie_head();
    out.assume("attention.key_length", out.width_per_head());
  }
};

/// Phi-1, 1.5 and 2.
using Phi2 = Family<"phi2", Block<LayerNorm, Attention<Rope<Halves>>, Mlp<GeluTanh>, ParallelSharedNorm>,
                    HuggingFace<Phi2Mapping, "phi">, HiddenAct<GeluTanh>>;

}  // namespace tfx
