#pragma once

// An LFM2-Audio encoder's keys and tensors, from either container, in the names that the policies read.

#include "tfx/modality/common/import.hpp"

namespace tfx::detail {

inline bool is_audio_folder(const Metadata& keys) {
  return keys.contains("config.depthformer.dim") && keys.contains("config.encoder.d_model");
}

inline void require_audio_folder(const Checkpoint& checkpoint) {
  if (is_audio_folder(checkpoint.metadata)) return;
  throw Error(ErrorCode::unsupported, "this folder is not an LFM2-Audio model's: config.json lacks its parts");
}

/// Folds the running statistics into the weight and the bias, as llama.cpp's converter does.
inline void fold_batch_norm(Checkpoint& checkpoint, const std::string& name, size_t width) {
  const auto take = [&](std::string_view part) {
    return take_values(checkpoint, fmt::format("{}.{}", name, part), width);
  };
  const std::vector<float> mean = take("running_mean"), variance = take("running_var");
  std::vector<float> scale = take("weight"), shift = take("bias");
  for (size_t i = 0; i < width; ++i) {
    scale[i] /= std::sqrt(variance[i] + 1e-5F);
    shift[i] -= mean[i] * scale[i];
  }
  checkpoint.tensors[name + ".weight"] = Tensor::from(scale, {width});
  checkpoint.tensors[name + ".bias"] = Tensor::from(shift, {width});
}

inline void import_audio_folder(Checkpoint& checkpoint) {
  require_audio_folder(checkpoint);
  require_settings<double>(checkpoint, {{"preprocessor.sample_rate", 16000},
                                        {"preprocessor.window_size", 0.025},
                                        {"preprocessor.window_stride", 0.01},
                                        {"preprocessor.n_fft", 512},
                                        {"preprocessor.log", 1},
                                        {"preprocessor.frame_splicing", 1},
                                        {"preprocessor.pad_to", 0},
                                        {"encoder.xscaling", 0},
                                        {"encoder.causal_downsampling", 0}});
  require_settings<std::string>(checkpoint, {{"preprocessor.window", "hann"},
                                             {"preprocessor.normalize", "per_feature"},
                                             {"encoder.subsampling", "dw_striding"},
                                             {"encoder.self_attention_model", "rel_pos"}});
  checkpoint.import_keys({{"encoder.d_model", "embedding_length"},
                          {"encoder.n_layers", "block_count"},
                          {"encoder.n_heads", "attention.head_count"},
                          {"encoder.feat_in", "num_mel_bins"}});
  hf::set(checkpoint, "attention.layer_norm_epsilon", 1e-5);

  keep_only(checkpoint, {"conformer.", "audio_adapter."});
  checkpoint.rename({{"audio_adapter.model.#", "mm.a.mlp.#"},
                     {"conformer.pre_encode.conv.#", "conv1d.#"},
                     {"conformer.layers.*", "blk.*"},
                     {"conformer.*", "*"},
                     {"blk.#.norm_feed_forward1", "blk.#.ffn_norm"},
                     {"blk.#.feed_forward1.linear1", "blk.#.ffn_up"},
                     {"blk.#.feed_forward1.linear2", "blk.#.ffn_down"},
                     {"blk.#.norm_feed_forward2", "blk.#.ffn_norm_1"},
                     {"blk.#.feed_forward2.linear1", "blk.#.ffn_up_1"},
                     {"blk.#.feed_forward2.linear2", "blk.#.ffn_down_1"},
                     {"blk.#.norm_self_att", "blk.#.ln1"},
                     {"blk.#.norm_out", "blk.#.ln2"},
                     {"blk.#.self_attn.*pos*", "blk.#.*pos*"},
                     {"blk.#.self_attn.linear_*", "blk.#.attn_*"},
                     {"blk.#.conv.pointwise_conv#", "blk.#.conv_pw#"},
                     {"blk.#.conv.depthwise_conv", "blk.#.conv_dw"},
                     {"blk.#.conv.batch_norm.*", "blk.#.conv_norm.*"}});
  for (size_t block = 0; block < hf::size(checkpoint, "encoder.n_layers"); ++block) {
    fold_batch_norm(checkpoint, fmt::format("blk.{}.conv_norm", block), hf::size(checkpoint, "encoder.d_model"));
  }
}

inline void import_audio_gguf(Checkpoint& checkpoint) {
  require_projector(checkpoint, "lfm2a", "sounds");
  checkpoint.metadata.erase(checkpoint.key("feed_forward_length"));  // The converter states the width there.
  for (const char* for_speaking : {"a.position_embd*", "a.embd_to_logits"}) checkpoint.erase(for_speaking);
  checkpoint.rename({{"a.*", "*"}});
}

inline Checkpoint open_audio_encoder(const std::filesystem::path& path) {
  Checkpoint checkpoint = open_checkpoint(path);
  checkpoint.metadata.set("general.architecture", "clip.audio");
  is_folder(path) ? import_audio_folder(checkpoint) : import_audio_gguf(checkpoint);
  checkpoint.rename({{"blk.#.ln1", "blk.#.attn_norm"},
                     {"blk.#.ln2", "blk.#.output_norm"},
                     {"blk.#.attn_out", "blk.#.attn_output"},
                     {"mm.a.mlp.0", "mm.input_norm"},
                     {"mm.a.mlp.1", "mm.1"},
                     {"mm.a.mlp.3", "mm.2"}});
  return checkpoint;
}

}  // namespace tfx::detail
