#pragma once

#include "tfx/family/bert.hpp"

namespace tfx {

/// Reads the Hugging Face folders of `NomicBert`.
struct NomicBertMapping {
  static void import(Checkpoint& checkpoint) {
    // The published configs have the names of the publisher's own code.
    hf::alias_config(checkpoint, {{"n_embd", "hidden_size"},
                                  {"n_layer", "num_hidden_layers"},
                                  {"n_head", "num_attention_heads"},
                                  {"n_inner", "intermediate_size"},
                                  {"layer_norm_epsilon", "layer_norm_eps"},
                                  {"rotary_emb_base", "rope_theta"},
                                  {"max_trained_positions", "max_position_embeddings"}});
    hf::supply_defaults(checkpoint, {{"max_position_embeddings", 2048}});
    hf::require_text(checkpoint, "activation_function", "swiglu");
    hf::require_values(checkpoint, {{"moe_every_n_layers", 0},
                                    {"prenorm", false},
                                    {"parallel_block", false},
                                    {"use_rms_norm", false},
                                    {"causal", false},
                                    {"rotary_emb_fraction", 1},
                                    {"rotary_emb_interleaved", false}});
    checkpoint.rename({{"nomic_bert.*", "*"},
                       {"bert.*", "*"},
                       {"emb_ln", "token_embd_norm"},
                       {"encoder.layers.*", "blk.*"},
                       {"blk.#.attn.Wqkv", "blk.#.attn_qkv"},
                       {"blk.#.attn.out_proj", "blk.#.attn_output"},
                       {"blk.#.norm1", "blk.#.attn_output_norm"},
                       {"blk.#.mlp.fc11", "blk.#.ffn_up"},
                       {"blk.#.mlp.fc12", "blk.#.ffn_gate"},
                       {"blk.#.mlp.fc2", "blk.#.ffn_down"},
                       {"blk.#.norm2", "blk.#.layer_output_norm"}});
    BertMapping::import_weights(checkpoint);
    hf::import_rope(checkpoint, 1000);
  }

  static void to_gguf(auto& out) { hf::export_encoder(out); }
};

/// Nomic's encoder, with rotary positions and a gated FFN.
using NomicBert =
    Family<"nomic-bert", PostNormLayer<Attention<Rope<Halves>, Bidirectional>, GatedFfn<Silu>>, BertPrologue,
           OutputNorm<None>, BertHead, HuggingFace<NomicBertMapping, "nomic_bert">, HiddenAct<Silu>>;

}  // namespace tfx
