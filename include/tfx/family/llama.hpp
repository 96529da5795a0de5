#pragma once

#include "tfx/family/standard_names.hpp"

namespace tfx {

struct LlamaMapping {
  static void import(Checkpoint& checkpoint) {
    hf::import_standard_names(checkpoint);
    checkpoint.rename({{"blk.#.block_sparse_moe.*", "blk.#.mlp.*"}});
    hf::import_standard_experts(checkpoint);
    hf::import_rope(checkpoint);
    hf::import_windows(checkpoint);
    // GGUF interleaves the halves of each head of q and k, so that RoPE's pairs are adjacent.
    const size_t size = hf::head_size(checkpoint);
    const auto source = [&](size_t i) { return i / size * size + i % 2 * (size / 2) + i % size / 2; };
    for (const char* name : {"blk.#.attn_q", "blk.#.attn_k"}) {
      checkpoint.edit(name, [&](const Tensor& tensor) { return hf::reorder_outputs(tensor, source); });
    }
  }

  static void to_gguf(auto& out) {
    out.accept("blk.#.*.bias");
    out.accept("rope_*");
    if (out.checkpoint.tensors.contains("rope_factors_long.weight")) out.set("rope.scaling.type", "longrope");
    out.ignore_window();
    out.assume("rope.dimension_count", out.head_size());
    out.assume("expert_weights_norm", true);
  }
};

/// Llama 1, 2 and 3, Mistral, Mixtral, TinyLlama and SmolLM.
using Llama = Family<"llama",
                     Block<RmsNorm, Attention<Rope<Adjacent>, SlidingWindow>,
                           OneOf<Moe<TopK<SoftmaxGate, Renormalize>, Silu>, GatedFfn<Silu>>, Sequential>,
                     HuggingFace<LlamaMapping, "llama", "mistral", "mixtral">, HiddenAct<Silu>>;

}  // namespace tfx
