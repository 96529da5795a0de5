#pragma once

// An LFM2-VL encoder's keys and tensors, from either container, in the names that the policies read.

#include "tfx/modality/common/import.hpp"
#include "tfx/modality/image.hpp"

namespace tfx::detail {

inline void import_vision_folder(Checkpoint& checkpoint) {
  if (checkpoint.config<std::string>("model_type") != "lfm2_vl") {
    throw Error(ErrorCode::unsupported,
                "this folder holds no image encoder that tfx runs: its model_type is not lfm2_vl");
  }
  for (const auto& [name, usual] :
       {std::pair{"vision_config.hidden_act", "gelu_pytorch_tanh"}, {"projector_hidden_act", "gelu"}}) {
    if (const auto stated = checkpoint.config<std::string>(name); stated && !stated->starts_with("gelu")) {
      throw Error(ErrorCode::unsupported, "config.json has {} '{}', where the encoder uses {}", name, *stated, usual);
    }
  }
  // A config leaves out what has SigLIP2's default.
  hf::set(checkpoint, "embedding_length", hf::size(checkpoint, "vision_config.hidden_size", 768));
  hf::set(checkpoint, "block_count", hf::size(checkpoint, "vision_config.num_hidden_layers", 12));
  hf::set(checkpoint, "attention.head_count", hf::size(checkpoint, "vision_config.num_attention_heads", 12));
  hf::set(checkpoint, "patch_size", hf::size(checkpoint, "vision_config.patch_size", 16));
  hf::set(checkpoint, "attention.layer_norm_epsilon",
          checkpoint.config<double>("vision_config.layer_norm_eps").value_or(1e-6));
  checkpoint.import_keys({{"downsample_factor", "projector.scale_factor"},
                          {"image_processor.image_mean", "image_mean"},
                          {"image_processor.image_std", "image_std"}});

  for (const char* unused : {"model.language_model.*", "lm_head", "*.head.*"}) checkpoint.erase(unused);
  checkpoint.rename({{"model.vision_tower.vision_model.*", "model.vision_tower.*"},
                     {"model.vision_tower.embeddings.*_embedding", "*_embd"},
                     {"model.vision_tower.post_layernorm", "output_norm"},
                     {"model.vision_tower.encoder.layers.*", "blk.*"},
                     {"blk.#.layer_norm#", "blk.#.ln#"},
                     {"blk.#.self_attn.*_proj", "blk.#.attn_*"},
                     {"blk.#.mlp.fc1", "blk.#.ffn_up"},
                     {"blk.#.mlp.fc2", "blk.#.ffn_down"},
                     {"model.multi_modal_projector.layer_norm", "mm.input_norm"},
                     {"model.multi_modal_projector.linear_#", "mm.#"}});
}

inline void import_vision_gguf(Checkpoint& checkpoint) {
  require_projector(checkpoint, "lfm2", "images");
  checkpoint.rename({{"v.post_ln", "output_norm"}, {"v.*", "*"}});
  // The converter made a convolution's [channel][pixel] of each patch, which goes back to [pixel][channel].
  checkpoint.edit("patch_embd.weight", [](const Tensor& kernel) {
    if (kernel.shape().size() != 4 || kernel.shape()[2] != Image::channels)
      throw Error(ErrorCode::bad_model, "it is no RGB kernel");
    const size_t inputs = kernel.size() / kernel.shape()[3], pixels = inputs / Image::channels;
    const std::vector<float> planar = kernel.values();
    std::vector<float> interleaved(planar.size());
    for (size_t i = 0; i < planar.size(); ++i) {
      interleaved[i - i % inputs + i % pixels * Image::channels + i % inputs / pixels] = planar[i];
    }
    return Tensor::from(interleaved, {inputs, kernel.shape()[3]});
  });
  // The converter keeps the blocks that it does not count.
  for (auto block = checkpoint.metadata.get<size_t>(checkpoint.key("block_count"));
       !checkpoint.names(fmt::format("blk.{}.*", block)).empty(); ++block) {
    checkpoint.erase(fmt::format("blk.{}.*", block));
  }
}

inline Checkpoint open_vision(const std::filesystem::path& path) {
  Checkpoint checkpoint = open_checkpoint(path);
  checkpoint.metadata.set("general.architecture", "clip.vision");
  is_folder(path) ? import_vision_folder(checkpoint) : import_vision_gguf(checkpoint);
  checkpoint.rename(
      {{"blk.#.ln1", "blk.#.attn_norm"}, {"blk.#.ln2", "blk.#.ffn_norm"}, {"blk.#.attn_out", "blk.#.attn_output"}});
  if (!checkpoint.metadata.contains(checkpoint.key("projector.scale_factor"))) {
    hf::set(checkpoint, "projector.scale_factor", 2);
  }
  return checkpoint;
}

}  // namespace tfx::detail
