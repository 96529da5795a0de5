#pragma once

#include "tfx/family/standard_names.hpp"

namespace tfx {

/// Reads the Hugging Face folders of StableLM.
struct StableLmMapping {
  static void import(Checkpoint& checkpoint) {
    hf::supply_defaults(
        checkpoint, {{"max_position_embeddings", 4096}, {"layer_norm_eps", 1e-5}, {"use_parallel_residual", false}});
    hf::import_standard_names(checkpoint);
    hf::forbid_unless(checkpoint, "use_qkv_bias", "blk.#.attn_q.bias");
    hf::require_values(checkpoint, {{"use_parallel_residual", checkpoint.names("blk.#.ffn_norm").empty()}});
    checkpoint.rename({{"blk.#.self_attn.*_layernorm.norms.#", "blk.#.attn_*_norm.#"}});
    hf::stack_vectors(checkpoint, "blk.#.attn_*_norm");
    hf::require_if(checkpoint, "qk_layernorm", "blk.#.attn_q_norm");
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
