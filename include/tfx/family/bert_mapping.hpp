#pragma once

// How the folders of BERT, RoBERTa, XLM-RoBERTa and DistilBERT spell what family/bert.hpp composes.

#include "tfx/family/import_encoder.hpp"

namespace tfx {

/// Reads the Hugging Face folders of BERT and RoBERTa.
struct BertMapping {
  static void import(Checkpoint& checkpoint) {
    hf::require_text(checkpoint, "position_embedding_type", "absolute");
    checkpoint.rename({{"bert.*", "*"}, {"roberta.*", "*"}});
    import_weights(checkpoint);
    if (checkpoint.config<std::string>("model_type") != "bert") {
      hf::skip_padding_positions(checkpoint, checkpoint.config<size_t>("pad_token_id").value_or(1));
    }
  }

  /// The steps that the mappings of BERT's relatives share.
  static void import_weights(Checkpoint& checkpoint) {
    hf::supply_defaults(checkpoint, {{"max_position_embeddings", 512}, {"layer_norm_eps", 1e-12}});
    // BERT's classifier starts with the pooler, and RoBERTa's has a first layer of its own.
    if (!checkpoint.names("classifier.dense").empty()) checkpoint.erase("pooler.*");
    hf::import_classifier(checkpoint, {{"pooler.dense", "cls"},
                                       {"pre_classifier", "cls"},
                                       {"classifier.dense", "cls"},
                                       {"classifier.out_proj", "cls.output"},
                                       {"classifier", "cls.output"}});
    hf::import_encoder_names(checkpoint);
    checkpoint.rename({{"encoder.layer.*", "blk.*"},
                       {"blk.#.attention.self.query", "blk.#.attn_q"},
                       {"blk.#.attention.self.key", "blk.#.attn_k"},
                       {"blk.#.attention.self.value", "blk.#.attn_v"},
                       {"blk.#.attention.output.dense", "blk.#.attn_output"},
                       {"blk.#.attention.output.LayerNorm", "blk.#.attn_output_norm"},
                       {"blk.#.intermediate.dense", "blk.#.ffn_up"},
                       {"blk.#.output.dense", "blk.#.ffn_down"},
                       {"blk.#.output.LayerNorm", "blk.#.layer_output_norm"}});
  }

  static void to_gguf(auto& out) { hf::export_encoder(out); }
};

/// Reads the Hugging Face folders of DistilBERT.
struct DistilBertMapping {
  static void import(Checkpoint& checkpoint) {
    hf::alias_config(checkpoint, {{"dim", "hidden_size"},
                                  {"n_layers", "num_hidden_layers"},
                                  {"n_heads", "num_attention_heads"},
                                  {"hidden_dim", "intermediate_size"},
                                  {"activation", "hidden_act"}});
    checkpoint.rename({{"distilbert.*", "*"},
                       {"transformer.layer.*", "blk.*"},
                       {"blk.#.attention.out_lin", "blk.#.attn_output"},
                       {"blk.#.attention.*_lin", "blk.#.attn_*"},
                       {"blk.#.sa_layer_norm", "blk.#.attn_output_norm"},
                       {"blk.#.ffn.lin1", "blk.#.ffn_up"},
                       {"blk.#.ffn.lin2", "blk.#.ffn_down"},
                       {"blk.#.output_layer_norm", "blk.#.layer_output_norm"}});
    BertMapping::import_weights(checkpoint);
    if (checkpoint.tensors.contains("cls.weight")) hf::set(checkpoint, "classifier.activation", "relu");
  }
};

}  // namespace tfx
