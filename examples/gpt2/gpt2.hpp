#pragma once

// GPT-2, defined outside the library: one new policy, one mapping and one type.

#include <tfx/tfx.hpp>

/// Adds a learned vector for each position.
class LearnedPosition {
 public:
  LearnedPosition(const tfx::Loader& loader, size_t width)
      : table_(loader.tensor("position_embd", {width, loader.size("context_length")})) {
    loader.require(loader.context() <= table_.rows(), "context_length", "cover the context: positions are learned");
  }

  void forward(tfx::Step& step, tfx::Rows x) const {
    const std::span<tfx::Token> positions = step.scratch<tfx::Token>(x.count);
    for (const tfx::Segment& segment : step.segments()) {
      for (size_t i = 0; i < segment.rows; ++i) {
        positions[segment.first_row + i] = static_cast<tfx::Token>(segment.position + i);
      }
    }
    const tfx::Rows learned = step.scratch(x.count, x.width);
    step.ops().look_up(table_, positions, learned);
    step.ops().copy(learned, tfx::onto(x));
  }

 private:
  tfx::Tensor table_;
};

struct Gpt2Mapping {
  static void import(tfx::Checkpoint& checkpoint) {
    tfx::hf::require_text(checkpoint, "activation_function", "gelu_new");
    tfx::hf::require_values(checkpoint, {{"scale_attn_weights", true}, {"scale_attn_by_inverse_layer_idx", false}});
    checkpoint.import_keys({{"n_layer", "block_count"},
                            {"n_positions", "context_length"},
                            {"n_embd", "embedding_length"},
                            {"n_head", "attention.head_count"},
                            {"layer_norm_epsilon", "attention.layer_norm_epsilon"}});
    checkpoint.rename({{"transformer.*", "*"}});
    // GPT-2 stores its linear layers as [inputs][outputs], the other way round from everyone else.
    checkpoint.edit("h.#.*.c_*.weight", [](const tfx::Tensor& tensor) { return tensor.transposed(); });
    checkpoint.rename({{"wte", "token_embd"},
                       {"wpe", "position_embd"},
                       {"ln_f", "output_norm"},
                       {"lm_head", "output"},
                       {"h.#.ln_1", "blk.#.attn_norm"},
                       {"h.#.attn.c_attn", "blk.#.attn_qkv"},
                       {"h.#.attn.c_proj", "blk.#.attn_output"},
                       {"h.#.ln_2", "blk.#.ffn_norm"},
                       {"h.#.mlp.c_fc", "blk.#.ffn_up"},
                       {"h.#.mlp.c_proj", "blk.#.ffn_down"}});
  }

  /// For `tfx::convert`: llama.cpp knows these names, and takes all the biases.
  static void to_gguf(auto& out) { out.accept("*.bias"); }
};

using Gpt2 =
    tfx::Family<"gpt2",
                tfx::Block<tfx::LayerNorm, tfx::Attention<tfx::NoPosition>, tfx::Mlp<tfx::GeluTanh>, tfx::Sequential>,
                tfx::InputPosition<LearnedPosition>, tfx::HuggingFace<Gpt2Mapping, "gpt2">>;
