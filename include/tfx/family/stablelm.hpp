#pragma once

#include "tfx/family/standard_names.hpp"

namespace tfx {

struct StableLmMapping {
  static void import(Checkpoint& checkpoint) {
    hf::import_standard_names(checkpoint);
    checkpoint.rename({{"blk.#.self_attn.*_layernorm.norms.#", "blk.#.attn_*_norm.#"}});
    hf::stack_vectors(checkpoint, "blk.#.attn_*_norm");
    hf::import_rope(checkpoint, 10000, 0.25);
  }

  static void to_gguf(auto& out) {
    out.accept("*_norm.bias");
    out.untie_head();
    out.assume("attention.key_length", out.width_per_head());
  }
};

/// The tensors tell the layout: converters write `use_parallel_residual` wrongly.
using StableLm = Family<"stablelm",
                        Block<LayerNorm, Attention<Rope<Halves>, If<HasTensor<"attn_q_norm">, QkNorm<LayerNorm>>>,
                              GatedFfn<Silu>, OneOf<When<HasTensor<"ffn_norm">, Sequential>, ParallelSharedNorm>>,
                        HuggingFace<StableLmMapping, "stablelm">, HiddenAct<Silu>>;

}  // namespace tfx
