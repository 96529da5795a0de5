#pragma once

// The keys and tensors of image encoders, from either container, in the names that the policies read.

#include "tfx/modality/common/import.hpp"
#include "tfx/modality/image.hpp"

namespace tfx::detail {

/// Opens an mmproj file of the type `projector`, or a folder of one of the model types, and imports it.
inline Checkpoint open_vision_with(const std::filesystem::path& path, std::string_view projector,
                                   std::initializer_list<std::string_view> model_types,
                                   void (*import_folder)(Checkpoint&), void (*import_gguf)(Checkpoint&)) {
  Checkpoint checkpoint = open_checkpoint(path);
  checkpoint.metadata.set("general.architecture", "clip.vision");
  if (is_folder(path)) {
    if (std::ranges::count(model_types, checkpoint.config<std::string>("model_type").value_or("")) == 0) {
      throw Error(ErrorCode::unsupported, "this folder holds no image encoder of this kind: its model_type is not {}",
                  *model_types.begin());
    }
    checkpoint.import_keys({{"image_processor.image_mean", "image_mean"}, {"image_processor.image_std", "image_std"}});
    import_folder(checkpoint);
  } else {
    require_projector(checkpoint, projector, "images");
    checkpoint.rename({{"v.post_ln", "output_norm"}, {"v.*", "*"}});
    // The converter keeps the blocks that it does not count.
    for (auto block = checkpoint.metadata.get<size_t>(checkpoint.key("block_count"));
         !checkpoint.names(fmt::format("blk.{}.*", block)).empty(); ++block) {
      checkpoint.erase(fmt::format("blk.{}.*", block));
    }
    import_gguf(checkpoint);
  }
  checkpoint.rename(
      {{"blk.#.ln1", "blk.#.attn_norm"}, {"blk.#.ln2", "blk.#.ffn_norm"}, {"blk.#.attn_out", "blk.#.attn_output"}});
  if (!checkpoint.metadata.contains(checkpoint.key("projector.scale_factor")))
    hf::set(checkpoint, "projector.scale_factor", 2);
  return checkpoint;
}

inline void require_gelu(const Checkpoint& checkpoint, std::string_view name) {
  if (const auto stated = checkpoint.config<std::string>(name); stated && !stated->starts_with("gelu")) {
    throw Error(ErrorCode::unsupported, "config.json has {} '{}', where the encoder uses a GELU", name, *stated);
  }
}

/// Turns a convolution's [channel][frame][pixel] of each patch into [pixel][channel]. An image is a video whose frames
/// are all the same, so their weights add up.
inline void interleave_patch_kernel(Checkpoint& checkpoint) {
  checkpoint.edit("patch_embd.weight", [](const Tensor& kernel) {
    const Shape& shape = kernel.shape();
    if (shape.size() < 4 || shape.size() > 5 || shape[shape.size() - 2] != Image::channels || kernel.size() == 0) {
      throw Error(ErrorCode::bad_model, "it is no RGB kernel");
    }
    const size_t pixels = shape[0] * shape[1], stored = kernel.size() / shape.back(), inputs = pixels * Image::channels;
    const std::vector<float> planar = kernel.values();
    std::vector<float> interleaved(inputs * shape.back());
    for (size_t i = 0; i < planar.size(); ++i) {
      interleaved[i / stored * inputs + i % pixels * Image::channels + i % stored / (stored / Image::channels)] +=
          planar[i];
    }
    return Tensor::from(interleaved, {inputs, shape.back()});
  });
}

/// The sizes that a `vision_config` leaves out if they are its class's defaults.
struct SiglipDefaults {
  size_t width, heads, patch_side;
};

/// Imports a SigLIP whose tensors' names start with "tower.".
inline void import_siglip(Checkpoint& checkpoint, SiglipDefaults usual) {
  require_gelu(checkpoint, "vision_config.hidden_act");
  hf::set(checkpoint, "embedding_length", hf::size(checkpoint, "vision_config.hidden_size", usual.width));
  hf::set(checkpoint, "block_count", hf::size(checkpoint, "vision_config.num_hidden_layers", 12));
  hf::set(checkpoint, "attention.head_count", hf::size(checkpoint, "vision_config.num_attention_heads", usual.heads));
  hf::set(checkpoint, "patch_size", hf::size(checkpoint, "vision_config.patch_size", usual.patch_side));
  hf::set(checkpoint, "attention.layer_norm_epsilon",
          checkpoint.config<double>("vision_config.layer_norm_eps").value_or(1e-6));
  checkpoint.erase("tower.head.*");
  checkpoint.rename({{"tower.embeddings.*_embedding", "*_embd"},
                     {"tower.post_layernorm", "output_norm"},
                     {"tower.encoder.layers.*", "blk.*"},
                     {"blk.#.layer_norm#", "blk.#.ln#"},
                     {"blk.#.self_attn.*_proj", "blk.#.attn_*"},
                     {"blk.#.mlp.fc1", "blk.#.ffn_up"},
                     {"blk.#.mlp.fc2", "blk.#.ffn_down"}});
}

inline Checkpoint open_lfm2_vision(const std::filesystem::path& path) {
  const auto import_folder = [](Checkpoint& checkpoint) {
    require_gelu(checkpoint, "projector_hidden_act");
    checkpoint.import_keys({{"downsample_factor", "projector.scale_factor"}});
    for (const char* unused : {"model.language_model.*", "lm_head"}) checkpoint.erase(unused);
    checkpoint.rename({{"model.vision_tower.vision_model.*", "tower.*"},
                       {"model.vision_tower.*", "tower.*"},
                       {"model.multi_modal_projector.layer_norm", "mm.input_norm"},
                       {"model.multi_modal_projector.linear_#", "mm.#"}});
    import_siglip(checkpoint, {.width = 768, .heads = 12, .patch_side = 16});
  };
  return open_vision_with(path, "lfm2", {"lfm2_vl"}, import_folder, interleave_patch_kernel);
}

inline Checkpoint open_smolvlm_vision(const std::filesystem::path& path) {
  const auto import_folder = [](Checkpoint& checkpoint) {
    checkpoint.import_keys({{"scale_factor", "projector.scale_factor"}});
    constexpr size_t usual_tile = 364;
    hf::set(checkpoint, "image_size", hf::size(checkpoint, "image_processor.max_image_size.longest_edge", usual_tile));
    hf::set(checkpoint, "preproc_image_size",
            hf::size(checkpoint, "image_processor.size.longest_edge", 4 * usual_tile));
    for (const char* unused : {"model.text_model.*", "lm_head"}) checkpoint.erase(unused);
    checkpoint.rename(
        {{"model.vision_model.*", "tower.*"}, {"model.connector.modality_projection.proj", "mm.model.fc"}});
    import_siglip(checkpoint, {.width = 1152, .heads = 16, .patch_side = 32});
    interleave_patch_kernel(checkpoint);
    const size_t patches = checkpoint.metadata.get<size_t>(checkpoint.key("image_size")) /
                           checkpoint.metadata.get<size_t>(checkpoint.key("patch_size"));
    if (find_tensor(checkpoint, "position_embd.weight").rows() != patches * patches) {
      throw Error(ErrorCode::unsupported, "the processor's max_image_size is not the encoder's image_size");
    }
  };
  const auto import_gguf = [](Checkpoint& checkpoint) {
    interleave_patch_kernel(checkpoint);
    // Older files lack this key, and have the names of the MLP's two layers the wrong way round.
    if (!checkpoint.metadata.contains(checkpoint.key("preproc_image_size"))) {
      hf::set(checkpoint, "preproc_image_size",
              size_t{4} * checkpoint.metadata.get<uint32_t>(checkpoint.key("image_size")));
    }
    if (find_tensor(checkpoint, "blk.0.ffn_up.weight").columns() !=
        checkpoint.metadata.get<size_t>(checkpoint.key("embedding_length"))) {
      checkpoint.rename(
          {{"blk.#.ffn_up", "blk.#.second"}, {"blk.#.ffn_down", "blk.#.ffn_up"}, {"blk.#.second", "blk.#.ffn_down"}});
    }
  };
  return open_vision_with(path, "idefics3", {"idefics3", "smolvlm"}, import_folder, import_gguf);
}

inline void import_qwen_folder(Checkpoint& checkpoint) {
  require_gelu(checkpoint, "vision_config.hidden_act");
  hf::set(checkpoint, "embedding_length", hf::size(checkpoint, "vision_config.hidden_size", 1152));
  hf::set(checkpoint, "block_count", hf::size(checkpoint, "vision_config.depth", 27));
  hf::set(checkpoint, "attention.head_count", hf::size(checkpoint, "vision_config.num_heads", 16));
  hf::set(checkpoint, "patch_size", hf::size(checkpoint, "vision_config.patch_size", 16));
  checkpoint.import_keys({{"vision_config.spatial_merge_size", "projector.scale_factor"},
                          {"vision_config.rope_parameters.rope_theta", "rope.freq_base"},
                          {"image_processor.size.shortest_edge", "image_min_pixels"},
                          {"image_processor.size.longest_edge", "image_max_pixels"},
                          {"image_processor.min_pixels", "image_min_pixels"},
                          {"image_processor.max_pixels", "image_max_pixels"}});
  keep_only(checkpoint, {"model.visual."});
  checkpoint.rename({{"model.visual.*", "*"},
                     {"patch_embed.proj", "patch_embd"},
                     {"pos_embed", "position_embd"},
                     {"merger.norm", "output_norm"},
                     {"merger.linear_fc#", "mm.#"},
                     {"blocks.*", "blk.*"},
                     {"blk.#.norm#", "blk.#.ln#"},
                     {"blk.#.attn.qkv", "blk.#.attn_qkv"},
                     {"blk.#.attn.proj", "blk.#.attn_output"},
                     {"blk.#.mlp.linear_fc1", "blk.#.ffn_up"},
                     {"blk.#.mlp.linear_fc2", "blk.#.ffn_down"}});
}

/// The converter has made a kernel of each of the two frames.
inline void import_qwen_gguf(Checkpoint& checkpoint) {
  if (const auto side = checkpoint.metadata.find<size_t>(checkpoint.key("spatial_merge_size"))) {
    hf::set(checkpoint, "projector.scale_factor", *side);
  }
  checkpoint.rename({{"mm.0", "mm.1"}});
  std::vector<float> sums =
      take_values(checkpoint, "patch_embd.weight.1", find_tensor(checkpoint, "patch_embd.weight").size());
  checkpoint.edit("patch_embd.weight", [&](const Tensor& first) {
    std::ranges::transform(sums, first.values(), sums.begin(), std::plus{});
    return Tensor::from(sums, first.shape());
  });
}

inline Checkpoint open_qwen_vision(const std::filesystem::path& path) {
  Checkpoint checkpoint =
      open_vision_with(path, "qwen3vl_merger", {"qwen3_5", "qwen3_5_moe"}, import_qwen_folder, import_qwen_gguf);
  interleave_patch_kernel(checkpoint);
  hf::set(checkpoint, "attention.layer_norm_epsilon", 1e-6);
  // These are the limits of the published models.
  Default<"image_min_pixels", 256 * 256>::prepare(checkpoint);
  Default<"image_max_pixels", 4096 * 4096>::prepare(checkpoint);
  return checkpoint;
}

}  // namespace tfx::detail
