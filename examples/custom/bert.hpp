#pragma once

// BERT as a text encoder. It gives hidden states, and `tfx::Embedder` pools them.

#include "gpt2/gpt2.hpp"

/// Adds a learned row for each token's type, which the caller gives as the input "token_types".
class TokenTypes {
 public:
  explicit TokenTypes(const tfx::Loader& loader)
      : table_(loader.tensor("token_types", {loader.width(), loader.size("token_type_count", 2)})),
        types_(loader.id_input("token_types", table_.rows())) {}

  void forward(tfx::Step& step, tfx::Rows x) const {
    const tfx::Rows learned = step.scratch(x.count, x.width);
    step.ops().look_up(table_, step.input(types_), learned);
    step.ops().copy(learned, tfx::onto(x));
  }

 private:
  tfx::Tensor table_;
  tfx::IdInput types_;
};

struct BertMapping {
  static void import(tfx::Checkpoint& checkpoint) {
    tfx::hf::require_text(checkpoint, "position_embedding_type", "absolute");
    tfx::hf::require_values(checkpoint, {{"is_decoder", false}});
    checkpoint.import_keys({{"num_hidden_layers", "block_count"},
                            {"max_position_embeddings", "context_length"},
                            {"hidden_size", "embedding_length"},
                            {"num_attention_heads", "attention.head_count"},
                            {"layer_norm_eps", "attention.layer_norm_epsilon"},
                            {"type_vocab_size", "token_type_count"}});
    for (const char* unused : {"pooler.*", "embeddings.position_ids"}) checkpoint.erase(unused);
    checkpoint.rename({{"embeddings.word_embeddings", "token_embd"},
                       {"embeddings.position_embeddings", "position_embd"},
                       {"embeddings.token_type_embeddings", "token_types"},
                       {"embeddings.LayerNorm", "token_embd_norm"},
                       {"encoder.layer.#.attention.self.query", "blk.#.attn_q"},
                       {"encoder.layer.#.attention.self.key", "blk.#.attn_k"},
                       {"encoder.layer.#.attention.self.value", "blk.#.attn_v"},
                       {"encoder.layer.#.attention.output.dense", "blk.#.attn_output"},
                       {"encoder.layer.#.attention.output.LayerNorm", "blk.#.attn_output_norm"},
                       {"encoder.layer.#.intermediate.dense", "blk.#.ffn_up"},
                       {"encoder.layer.#.output.dense", "blk.#.ffn_down"},
                       {"encoder.layer.#.output.LayerNorm", "blk.#.layer_output_norm"}});
  }
};

using BertLayer = tfx::Branches<tfx::Add<tfx::Attention<tfx::NoPosition, tfx::Bidirectional>>,
                                tfx::NamedNorm<"attn_output_norm", tfx::LayerNorm>,  //
                                tfx::Add<tfx::Mlp<tfx::Gelu>>,                       //
                                tfx::NamedNorm<"layer_output_norm", tfx::LayerNorm>>;

using Bert = tfx::Family<"bert", BertLayer, tfx::InputPosition<LearnedPosition>,
                         tfx::Prologue<TokenTypes, tfx::NamedNorm<"token_embd_norm", tfx::LayerNorm>>,
                         tfx::OutputNorm<tfx::None>, tfx::Head<tfx::None>,  //
                         tfx::HuggingFace<BertMapping, "bert">, tfx::HiddenAct<tfx::Gelu>>;
