#pragma once

#include "tfx/modality/audio/import.hpp"

namespace tfx::detail {

/// Opens the model's Hugging Face folder or `vocoder-*.gguf`, which keeps PyTorch's names.
inline Checkpoint open_depth_transformer(const std::filesystem::path& path) {
  Checkpoint checkpoint = open_checkpoint(path);
  if (is_folder(path)) require_audio_folder(checkpoint);
  if (!checkpoint.tensors.contains("depth_linear.weight")) {
    throw Error(ErrorCode::bad_model, "this is not LFM2-Audio's vocoder: it has no tensor 'depth_linear.weight'");
  }
  checkpoint.metadata.set("general.architecture", "depth");
  keep_only(checkpoint, {"depth", "audio_embedding.embedding.", "audio_embedding.to_logits."});
  checkpoint.rename({{"depthformer.layers.*", "blk.*"},
                     {"blk.#.operator_norm", "blk.#.attn_norm"},
                     {"blk.#.operator.qkv_proj", "blk.#.attn_qkv"},
                     {"blk.#.operator.out_proj", "blk.#.attn_output"},
                     {"blk.#.operator.bounded_attention.*", "blk.#.operator.attention.*"},
                     {"blk.#.operator.attention.*_layernorm", "blk.#.attn_*_norm"},
                     {"blk.#.feed_forward.w1", "blk.#.ffn_gate"},
                     {"blk.#.feed_forward.w2", "blk.#.ffn_down"},
                     {"blk.#.feed_forward.w3", "blk.#.ffn_up"}});
  // Of two tied tables, a file may hold either.
  for (const auto& [held, tied] :
       {std::pair{"embedding.weight", "to_logits.weight"}, {"to_logits.weight", "embedding.weight"}}) {
    for (const std::string& name : checkpoint.names(fmt::format("*.{}", held))) {
      checkpoint.tensors.emplace(name.substr(0, name.rfind(held)) + tied, checkpoint.tensors[name]);
    }
  }
  checkpoint.erase("audio_embedding.to_logits");  // Only training uses it.

  const Tensor& qkv = find_tensor(checkpoint, "blk.0.attn_qkv.weight");
  const size_t width = qkv.columns(), head_size = find_tensor(checkpoint, "blk.0.attn_q_norm.weight").size();
  hf::set(checkpoint, "embedding_length", width);
  hf::set(checkpoint, "block_count", checkpoint.names("blk.#.attn_qkv.weight").size());
  hf::set(checkpoint, "attention.head_count", width / head_size);
  hf::set(checkpoint, "attention.head_count_kv", (qkv.rows() - std::min(qkv.rows(), width)) / 2 / head_size);
  hf::set(checkpoint, "attention.layer_norm_rms_epsilon", 1e-5);
  hf::set(checkpoint, "rope.freq_base", 1e6);
  checkpoint.import_keys({{"interleaved_n_text", "text_turn"}, {"interleaved_n_audio", "audio_turn"}});
  return checkpoint;
}

}  // namespace tfx::detail
