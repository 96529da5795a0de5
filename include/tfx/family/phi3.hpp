#pragma once

#include "tfx/family/standard_names.hpp"

namespace tfx {

/// Reads the Hugging Face folders of Phi-3.
struct Phi3Mapping {
  static void import(Checkpoint& checkpoint) {
    hf::supply_defaults(
        checkpoint,
        {{"max_position_embeddings", 4096}, {"original_max_position_embeddings", 4096}, {"rms_norm_eps", 1e-5}});
    hf::ignore(checkpoint, {"layer_types", "use_sliding_window"});
    hf::import_standard_names(checkpoint);
    checkpoint.rename({{"blk.#.mlp.gate_up_proj", "blk.#.ffn_up"}});
    hf::import_rope(checkpoint);
    hf::import_windows(checkpoint);
  }

  static void to_gguf(auto& out) {
    out.accept("rope_factors_*");
    out.ignore_window();
    out.assume("attention.key_length", out.width_per_head());
  }
};

/// Phi-3, 3.5 and 4.
using Phi3 = Family<"phi3", Block<RmsNorm, Attention<Rope<Halves>, SlidingWindow>, GatedFfn<Silu>, Sequential>,
                    HuggingFace<Phi3Mapping, "phi3">, HiddenAct<Silu>>;

}  // namespace tfx
