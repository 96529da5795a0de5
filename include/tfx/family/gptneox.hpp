#pragma once

#include "tfx/family/standard_names.hpp"

namespace tfx {

/// Reads the Hugging Face folders of GPT-NeoX and Pythia.
struct GptNeoXMapping {
  static void import(Checkpoint& checkpoint) {
    checkpoint.rename({{"gpt_neox.embed_in", "token_embd"},
                       {"gpt_neox.final_layer_norm", "output_norm"},
                       {"embed_out", "output"},
                       {"gpt_neox.layers.*", "blk.*"},
                       {"*.attention.query_key_value", "*.attn_qkv"},
                       {"*.attention.dense", "*.attn_output"},
                       {"*.mlp.dense_h_to_4h", "*.ffn_up"},
                       {"*.mlp.dense_4h_to_h", "*.ffn_down"}});
    hf::supply_defaults(checkpoint,
                        {{"max_position_embeddings", 2048}, {"layer_norm_eps", 1e-5}, {"attention_bias", true}});
    hf::ignore(checkpoint, {"rope_theta", "partial_rotary_factor"});
    hf::import_standard_names(checkpoint);
    hf::forbid_unless(checkpoint, "attention_bias", "blk.#.attn_qkv.bias");
    hf::set(checkpoint, "use_parallel_residual", checkpoint.config<bool>("use_parallel_residual").value_or(true));
    hf::import_rope(checkpoint, checkpoint.config<double>("rotary_emb_base").value_or(10000),
                    checkpoint.config<double>("rotary_pct").value_or(0.25));
    // From [q | k | v] for each head, to all q, all k, all v.
    const size_t width = hf::size(checkpoint, "hidden_size"), size = hf::head_size(checkpoint);
    const auto source = [&](size_t i) { return (i % width / size * 3 + i / width) * size + i % size; };
    checkpoint.edit("blk.#.attn_qkv", [&](const Tensor& tensor) { return hf::reorder_outputs(tensor, source); });
  }

  static void to_gguf(auto& out) {
    out.supply("use_parallel_residual", true);
    out.supply_bias("attn_qkv", "attn_qkv.bias");
    out.supply_bias("attn_output", "attn_output.bias");
    out.accept("*.bias");
    out.untie_head();
  }
};

/// GPT-NeoX and Pythia.
using GptNeoX = Family<"gptneox",
                       Block<LayerNorm, Attention<Rope<Halves>>, Mlp<Gelu>,
                             OneOf<When<KeyIsTrue<"use_parallel_residual">, Parallel>, Sequential>>,
                       Default<"use_parallel_residual", 1>, HuggingFace<GptNeoXMapping, "gpt_neox">, HiddenAct<Gelu>>;

}  // namespace tfx
