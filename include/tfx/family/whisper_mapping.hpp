#pragma once

// How Whisper's folders spell its decoder and its encoder.

#include "tfx/family/import_layers.hpp"

namespace tfx {

/// Reads the Hugging Face folders of Whisper's decoder.
struct WhisperMapping {
  static void import(Checkpoint& checkpoint) {
    checkpoint.rename({{"proj_out", "model.decoder.output"}});
    import_half(checkpoint, "decoder");
    checkpoint.import_keys({{"max_target_positions", "context_length"}, {"vocab_size", "vocab_size"}});
    hf::set(checkpoint, "audio.mel_bins", hf::size(checkpoint, "num_mel_bins", 80));
  }

  /// Leaves only "encoder" or "decoder", with the usual names.
  static void import_half(Checkpoint& checkpoint, std::string_view half) {
    hf::require_text(checkpoint, "activation_function", "gelu");
    hf::require_values(checkpoint, {{"scale_embedding", false}});
    hf::set(checkpoint, "embedding_length", hf::size(checkpoint, "d_model"));
    hf::set(checkpoint, "block_count", hf::size(checkpoint, fmt::format("{}_layers", half)));
    hf::set(checkpoint, "attention.head_count", hf::size(checkpoint, fmt::format("{}_attention_heads", half)));
    hf::set(checkpoint, "attention.layer_norm_epsilon", 1e-5);
    checkpoint.rename({{"model.*", "*"}});
    checkpoint.erase(half == "decoder" ? "encoder.*" : "decoder.*");
    checkpoint.rename({{fmt::format("{}.*", half), "*"},
                       {"embed_tokens", "token_embd"},
                       {"embed_positions", "position_embd"},
                       {"layer_norm", "output_norm"},
                       {"layers.*", "blk.*"},
                       {"blk.#.self_attn*", "blk.#.attn*"},
                       {"blk.#.encoder_attn*", "blk.#.cross_attn*"},
                       {"blk.#.*attn_layer_norm", "blk.#.*attn_norm"},
                       {"blk.#.*attn.out_proj", "blk.#.*attn_output"},
                       {"blk.#.*attn.*_proj", "blk.#.*attn_*"},
                       {"blk.#.final_layer_norm", "blk.#.ffn_norm"},
                       {"blk.#.fc1", "blk.#.ffn_up"},
                       {"blk.#.fc2", "blk.#.ffn_down"}});
    // Decoding is bound by memory, and OpenAI's models were trained in F16 but are published in F32.
    if (half == "decoder") checkpoint.edit("*.weight", halved_if_exact);
  }

  /// Returns a matrix in F16 if that changes none of its values.
  static Tensor halved_if_exact(const Tensor& tensor) {
    if (tensor.format() != Format::named("F32") || tensor.rows() < 2) return tensor;
    const std::vector<float> values = tensor.values();
    const Tensor halved = Tensor::from(values, tensor.shape(), Format::named("F16"));
    return halved.values() == values ? halved : tensor;
  }

  static void to_gguf(auto& /*out*/) {
    throw Error(ErrorCode::unsupported, "Whisper has no GGUF form; run its folder, with --quant to quantise it");
  }
};

}  // namespace tfx
