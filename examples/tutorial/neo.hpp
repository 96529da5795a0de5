#pragma once

#include <tfx/policy/input_tables.hpp>
#include <tfx/tfx.hpp>

/// GPT-Neo does not divide its scores by the root of the head's size.
struct Unscaled {
  static void configure(const tfx::Loader& /*loader*/, tfx::AttentionShape& shape) { shape.scale = 1; }
};

/// The activation that transformers calls `gelu_new`.
struct PlainGelu {
  static float apply(float x) { return 0.5F * x * (1 + std::tanh(0.7978846F * (x + 0.044715F * x * x * x))); }
};

struct NeoMapping {
  static void import(tfx::Checkpoint& checkpoint) {
    tfx::hf::require_text(checkpoint, "activation_function", "gelu_new");
    checkpoint.import_keys({{"num_layers", "block_count"},
                            {"max_position_embeddings", "context_length"},
                            {"hidden_size", "embedding_length"},
                            {"num_heads", "attention.head_count"},
                            {"layer_norm_epsilon", "attention.layer_norm_epsilon"}});

    // A key with an array gives each layer its own entry. A window of 0 sees everything.
    const auto window = static_cast<int64_t>(tfx::hf::size(checkpoint, "window_size"));
    const auto kinds = checkpoint.metadata.get<std::vector<std::string>>("config.attention_layers");
    std::vector<int64_t> windows(kinds.size());
    for (size_t layer = 0; layer < kinds.size(); ++layer) windows[layer] = kinds[layer] == "local" ? window : 0;
    tfx::hf::set(checkpoint, "attention.sliding_window", windows);

    checkpoint.rename({{"transformer.wte", "token_embd"},
                       {"transformer.wpe", "position_embd"},
                       {"transformer.ln_f", "output_norm"},
                       {"lm_head", "output"},
                       {"transformer.h.*", "blk.*"},
                       {"blk.#.ln_1", "blk.#.attn_norm"},
                       {"blk.#.attn.attention.out_proj", "blk.#.attn_output"},
                       {"blk.#.attn.attention.*_proj", "blk.#.attn_*"},
                       {"blk.#.ln_2", "blk.#.ffn_norm"},
                       {"blk.#.mlp.c_fc", "blk.#.ffn_up"},
                       {"blk.#.mlp.c_proj", "blk.#.ffn_down"}});
  }
};

using NeoBlock = tfx::Block<tfx::LayerNorm, tfx::Attention<tfx::NoPosition, Unscaled, tfx::SlidingWindow>,
                            tfx::Mlp<PlainGelu>, tfx::Sequential>;
using Neo = tfx::Family<"gpt-neo", NeoBlock, tfx::InputPosition<tfx::AbsolutePosition>,
                        tfx::HuggingFace<NeoMapping, "gpt_neo">>;
