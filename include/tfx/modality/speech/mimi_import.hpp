#pragma once

// Mimi's decoder, from transformers' names or from Kyutai's own, in those that `Mimi` reads.

#include "tfx/modality/audio_frame.hpp"
#include "tfx/modality/common/import.hpp"

namespace tfx::detail {

/// The file comes without a config, so all that its shapes do not tell is the published model's.
inline void import_kyutai_mimi(Checkpoint& checkpoint) {
  checkpoint.rename({{"quantizer.rvq_first.*", "semantic.*"},
                     {"quantizer.rvq_rest.*", "acoustic.*"},
                     {"*.vq.layers.#._codebook.*", "*.#.*"},
                     {"*.#.embedding_sum", "*.#.embed_sum"},
                     {"*.#.embed_avg", "*.#.embed_sum"},
                     {"*.#.cluster_size", "*.#.cluster_usage"},
                     {"upsample.convtr.convtr.convtr", "upsample"},
                     {"decoder.model.*.conv.conv", "decoder.*"},
                     {"decoder.model.#.convtr.convtr", "decoder.#"},
                     {"decoder_transformer.transformer.layers.*", "blk.*"},
                     {"blk.#.norm1", "blk.#.attn_norm"},
                     {"blk.#.norm2", "blk.#.ffn_norm"},
                     {"blk.#.self_attn.in_proj_weight", "blk.#.attn_qkv.weight"},
                     {"blk.#.self_attn.in_projs.0", "blk.#.attn_qkv"},
                     {"blk.#.self_attn.out_proj", "blk.#.attn_output"},
                     {"blk.#.self_attn.out_projs.0", "blk.#.attn_output"},
                     {"blk.#.linear1", "blk.#.ffn_up"},
                     {"blk.#.linear2", "blk.#.ffn_down"},
                     {"blk.#.layer_scale_1.scale", "blk.#.attn_output.scale"},
                     {"blk.#.layer_scale_2.scale", "blk.#.ffn_down.scale"}});
}

inline void import_transformers_mimi(Checkpoint& checkpoint) {
  require_settings<double>(checkpoint, {{"sampling_rate", AudioFrame::sample_rate},
                                        {"use_causal_conv", 1},
                                        {"trim_right_ratio", 1},
                                        {"num_semantic_quantizers", 1}});
  require_settings<std::string>(checkpoint, {{"pad_mode", "constant"}, {"hidden_act", "gelu"}});
  checkpoint.import_keys({{"num_attention_heads", "attention.head_count"},
                          {"num_key_value_heads", "attention.head_count_kv"},
                          {"head_dim", "attention.key_length"},
                          {"head_dim", "attention.value_length"},
                          {"sliding_window", "attention.sliding_window"},
                          {"norm_eps", "attention.layer_norm_epsilon"}});
  hf::import_rope(checkpoint);
  checkpoint.rename({{"quantizer.*_residual_vector_quantizer.*", "*.*"},
                     {"*.layers.#.codebook.*", "*.#.*"},
                     {"upsample.conv", "upsample"},
                     {"decoder.layers.*.conv", "decoder.*"},
                     {"decoder_transformer.layers.*", "blk.*"},
                     {"blk.#.input_layernorm", "blk.#.attn_norm"},
                     {"blk.#.post_attention_layernorm", "blk.#.ffn_norm"},
                     {"blk.#.self_attn.o_proj", "blk.#.attn_output"},
                     {"blk.#.self_attn.*_proj", "blk.#.attn_*"},
                     {"blk.#.mlp.fc1", "blk.#.ffn_up"},
                     {"blk.#.mlp.fc2", "blk.#.ffn_down"},
                     {"blk.#.self_attn_layer_scale.scale", "blk.#.attn_output.scale"},
                     {"blk.#.mlp_layer_scale.scale", "blk.#.ffn_down.scale"}});
  // transformers has moved the dimensions that RoPE pairs half a head apart.
  const size_t size = hf::head_size(checkpoint);
  for (const char* name : {"blk.#.attn_q", "blk.#.attn_k"}) {
    checkpoint.edit(name, [&](const Tensor& tensor) {
      return hf::reorder_outputs(tensor, [&](size_t i) { return i - i % size + i % size / 2 + i % 2 * (size / 2); });
    });
  }
}

/// Makes one table of the codebooks. Training leaves each code as a sum and a count.
inline void join_codebooks(Checkpoint& checkpoint) {
  constexpr size_t codes = AudioFrame::codebook_size;
  const size_t width = find_tensor(checkpoint, "semantic.0.embed_sum").columns();
  std::vector<float> table;
  for (size_t book = 0; book < AudioFrame::codebooks; ++book) {
    const std::string name = book == 0 ? "semantic.0" : fmt::format("acoustic.{}", book - 1);
    const std::vector<float> sums = take_values(checkpoint, name + ".embed_sum", codes * width);
    const std::vector<float> counts = take_values(checkpoint, name + ".cluster_usage", codes);
    for (size_t i = 0; i < sums.size(); ++i) table.push_back(sums[i] / std::max(counts[i / width], 1e-5F));
  }
  checkpoint.tensors["codebooks"] = Tensor::from(table, {width, AudioFrame::codebooks * codes});
}

/// Each branch's result is scaled channel by channel, which its last matrix takes in.
inline void fold_layer_scales(Checkpoint& checkpoint) {
  for (const std::string& name : checkpoint.names("blk.*.scale")) {
    const std::string weight = name.substr(0, name.rfind(".scale")) + ".weight";
    const Tensor matrix = find_tensor(checkpoint, weight);
    const std::vector<float> scales = take_values(checkpoint, name, matrix.rows());
    std::vector<float> values = matrix.values();
    for (size_t i = 0, columns = matrix.columns(); i < values.size(); ++i) values[i] *= scales[i / columns];
    checkpoint.tensors[weight] = Tensor::from(values, matrix.shape());
  }
}

inline Checkpoint import_mimi(Checkpoint checkpoint) {
  checkpoint.metadata.set("general.architecture", "mimi");
  hf::set(checkpoint, "attention.head_count", 8);
  hf::set(checkpoint, "attention.sliding_window", 250);
  hf::set(checkpoint, "attention.layer_norm_epsilon", 1e-5);
  checkpoint.config<std::string>("model_type") ? import_transformers_mimi(checkpoint) : import_kyutai_mimi(checkpoint);
  join_codebooks(checkpoint);
  keep_only(checkpoint, {"codebooks", "semantic.output_proj", "acoustic.output_proj", "upsample", "blk.", "decoder."});
  fold_layer_scales(checkpoint);
  hf::set(checkpoint, "embedding_length", find_tensor(checkpoint, "blk.0.attn_norm.weight").size());
  hf::set(checkpoint, "block_count", checkpoint.names("blk.#.attn_norm.weight").size());
  return checkpoint;
}

}  // namespace tfx::detail
