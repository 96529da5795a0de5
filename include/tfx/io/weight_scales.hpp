#pragma once

// Joins matrices with the scales that their files keep in tensors of their own. No weight is copied, and a family's
// mapping then sees one tensor for each matrix, under its usual name.

#include <cmath>

#include "tfx/core/formats/nvfp4.hpp"
#include "tfx/io/checkpoint.hpp"

namespace tfx::detail {

/// The `quantization_config`s that tfx reads. With `by_tensors`, the names and formats of the tensors say the rest.
enum class Quantization : uint8_t { by_tensors, fp8, nvfp4, mxfp4 };

/// Tells how a folder is quantised, and throws for any other way.
inline Quantization quantization_of(const Metadata& keys) {
  for (const std::string prefix : {"config.quantization_config.", "config.text_config.quantization_config."}) {
    if (!keys.contains_prefix(prefix)) continue;
    const auto text = [&](std::string_view name) { return keys.find<std::string>(prefix + std::string(name)); };
    std::string method = text("quant_method").value_or("an unnamed method");
    if (method == "mxfp4") return Quantization::mxfp4;
    if (method == "fp8" && text("fmt").value_or("e4m3") == "e4m3") return Quantization::fp8;
    if (keys.contains_prefix(prefix + "transform_config.")) method += " with transforms";
    if (method == "compressed-tensors" && text("format") == "nvfp4-pack-quantized") return Quantization::nvfp4;
    if (method == "compressed-tensors" && text("format") == "float-quantized") return Quantization::by_tensors;
    if (method == "modelopt" && (text("quant_algo") == "NVFP4" || text("quant_algo") == "FP8")) {
      return Quantization::by_tensors;
    }
    for (const char* detail : {"format", "fmt", "quant_algo"}) {
      if (text(detail)) method += fmt::format(" ({})", *text(detail));
    }
    throw Error(ErrorCode::unsupported,
                "weights quantised by {} are not supported; the quantised folders that load are fp8 (e4m3), "
                "compressed-tensors (float-quantized, nvfp4-pack-quantized), modelopt (FP8, NVFP4) and mxfp4; see "
                "docs/formats.md",
                method);
  }
  return Quantization::by_tensors;
}

inline Tensor take_tensor(Checkpoint& checkpoint, const std::string& name) {
  auto node = checkpoint.tensors.extract(name);
  if (!node) throw Error(ErrorCode::bad_model, "its scales, the tensor '{}', are missing", name);
  return std::move(node.mapped());
}

inline std::vector<float> finite_scales(std::vector<float> scales) {
  const auto bad = std::ranges::find_if_not(scales, [](float scale) { return std::isfinite(scale); });
  if (bad != scales.end()) throw Error(ErrorCode::bad_model, "it has a scale of {}", *bad);
  return scales;
}

/// Gives each matrix of `weights` one of `scales`, or all of them the only one.
inline Tensor scaled_whole(const Tensor& weights, std::vector<float> scales) {
  if (scales.size() == 1 && weights.shape().size() > 2) {
    const float only = scales[0];
    scales.assign(weights.rows() / weights.shape()[1], only);
  }
  return weights.scaled(finite_scales(std::move(scales)), SIZE_MAX, SIZE_MAX);
}

/// In a GGUF file, `NAME.scale` multiplies `NAME.weight`. Beside other formats than these, it is a family's own tensor.
inline void join_gguf_scales(Checkpoint& checkpoint) {
  for (const std::string& name : checkpoint.names("*.scale")) {
    if (!name.ends_with(".scale")) continue;
    const std::string stem = name.substr(0, name.rfind('.'));
    const auto found = checkpoint.tensors.find(stem + ".weight");
    if (found == checkpoint.tensors.end()) continue;
    Tensor& weights = found->second;
    if (weights.format().name() != "NVFP4" && weights.format().name() != "F8_E4M3") continue;
    weights = naming(fmt::format("the tensor '{}'", found->first),
                     [&] { return scaled_whole(weights, take_tensor(checkpoint, name).values()); });
  }
  checkpoint.erase("*.input_scale");  // It is for rounding inputs to FP4 or FP8, and tfx rounds them more finely.
}

/// The rows and columns of the tiles that share a scale, if the config has this key in its `quantization_config`.
inline std::optional<std::vector<int64_t>> tile_size(const Checkpoint& checkpoint, const std::string& key) {
  auto tile = checkpoint.config<std::vector<int64_t>>("quantization_config." + key);
  if (!tile) tile = checkpoint.config<std::vector<int64_t>>("text_config.quantization_config." + key);
  if (tile && (tile->size() != 2 || std::ranges::min(*tile) <= 0)) {
    throw Error(ErrorCode::bad_model, "'{}' in config.json must be two positive numbers", key);
  }
  return tile;
}

inline Tensor scaled_by_tiles(const Tensor& weights, const Tensor& grid, std::span<const int64_t> tile) {
  const auto rows = static_cast<size_t>(tile[0]), columns = static_cast<size_t>(tile[1]);
  if (const size_t across = ceil_div(weights.columns(), columns); grid.columns() != across) {
    throw Error(ErrorCode::bad_model, "a row has {} scales for its {} tiles", grid.columns(), across);
  }
  return weights.scaled(finite_scales(grid.values()), columns, rows);
}

/// `NAME_scale_inv` multiplies each tile of `weight_block_size`, or the whole matrix if the config has no such size.
inline void join_fp8_scales(Checkpoint& checkpoint) {
  const auto tile = tile_size(checkpoint, "weight_block_size");
  for (const std::string& name : checkpoint.names("*")) {
    const auto found = checkpoint.tensors.find(name);
    if (found == checkpoint.tensors.end() || found->second.format().name() != "F8_E4M3") continue;
    Tensor& weights = found->second;
    // DeepSeek's own checkpoints use the name that GGUF has.
    const std::string other = name.substr(0, name.rfind('.')) + ".scale";
    weights = naming(fmt::format("the tensor '{}'", name), [&] {
      const Tensor grid =
          take_tensor(checkpoint, other != name && checkpoint.tensors.contains(other) ? other : name + "_scale_inv");
      return tile ? scaled_by_tiles(weights, grid, *tile) : scaled_whole(weights, grid.values());
    });
  }
  for (const char* of_inputs : {"*.input_scale", "*activation_scale"}) checkpoint.erase(of_inputs);
}

/// Moves each nibble of a word to a byte of its own.
constexpr uint64_t spread_nibbles(uint64_t word) {
  word = (word | word << 16) & 0x0000FFFF0000FFFF;
  word = (word | word << 8) & 0x00FF00FF00FF00FF;
  return (word | word << 4) & 0x0F0F0F0F0F0F0F0F;
}

/// Makes NVFP4 of pairs of codes, the even one in the low nibble, and of a scale for each 16.
inline Tensor assemble_nvfp4(const Tensor& codes, const Tensor& scales) {
  if (codes.format().name() != "U8" || scales.format().name() != "F8_E4M3" || scales.rows() != codes.rows() ||
      8 * scales.columns() != codes.columns()) {
    throw Error(ErrorCode::bad_model, "NVFP4 needs codes in U8, and a scale in F8_E4M3 for each 16 weights");
  }
  const auto assemble = [scales](const std::byte* stored, size_t row, size_t b, std::byte* out) {
    NVFP4 block{};
    std::memcpy(block.scales.data(), scales.row(row) + 4 * b, 4);
    for (size_t g = 0; g < 4; ++g) {
      const auto* pairs = reinterpret_cast<const uint8_t*>(stored) + 32 * b + 8 * g;
      uint64_t group = spread_nibbles(word_at(pairs)) | spread_nibbles(word_at(pairs + 4)) << 4;
      if (block.scales[g] > 0x7F) group ^= 0x8888888888888888;  // A block's scale has no sign, so the codes take it.
      std::memcpy(&block.codes[8 * g], &group, sizeof group);
    }
    std::memcpy(out, &block, sizeof block);
  };
  return codes.assembled(Format::named("NVFP4"), 2 * codes.columns(), assemble);
}

/// `NAME_packed` has the codes and `NAME_scale` their scales, and `NAME_global_scale` divides the matrix.
inline void join_nvfp4_parts(Checkpoint& checkpoint) {
  for (const std::string& name : checkpoint.names("*.weight_packed")) {
    const std::string stem = name.substr(0, name.rfind('_'));
    checkpoint.tensors[stem] = naming(fmt::format("the tensor '{}'", name), [&] {
      std::vector<float> factors = take_tensor(checkpoint, stem + "_global_scale").values();
      for (float& factor : factors) factor = 1 / factor;
      const Tensor codes = take_tensor(checkpoint, name);
      return scaled_whole(assemble_nvfp4(codes, take_tensor(checkpoint, stem + "_scale")), std::move(factors));
    });
  }
  checkpoint.erase("*.input_global_scale");
}

/// `NAME_scale` multiplies a matrix in FP8, or each of its rows or tiles. Beside codes of NVFP4 it has their scales,
/// and `NAME_scale_2` multiplies the matrix. Beside anything else, it is a family's own tensor.
inline void join_weight_scales(Checkpoint& checkpoint) {
  bool any = false;
  for (const std::string& name : checkpoint.names("*.weight")) {
    const auto found = checkpoint.tensors.find(name);
    if (found == checkpoint.tensors.end() || !checkpoint.tensors.contains(name + "_scale")) continue;
    Tensor& weights = found->second;
    const bool is_nvfp4 = checkpoint.tensors.contains(name + "_scale_2");
    if (!is_nvfp4 && weights.format().name() != "F8_E4M3") continue;
    any = true;
    weights = naming(fmt::format("the tensor '{}'", name), [&] {
      const Tensor scales = take_tensor(checkpoint, name + "_scale");
      if (is_nvfp4) {
        return scaled_whole(assemble_nvfp4(weights, scales), take_tensor(checkpoint, name + "_scale_2").values());
      }
      if (scales.size() == 1) return scaled_whole(weights, scales.values());
      const auto tile = tile_size(checkpoint, "config_groups.group_0.weights.block_structure");
      return tile ? scaled_by_tiles(weights, scales, *tile)
                  : weights.scaled(finite_scales(scales.values()), SIZE_MAX, 1);
    });
  }
  if (!any) return;
  for (const char* unused : {"*.input_scale", "*.k_scale", "*.v_scale"}) checkpoint.erase(unused);
}

/// `NAME_blocks` has 16 bytes of such pairs for each block, and `NAME_scales` the block's exponent.
inline void join_mxfp4_parts(Checkpoint& checkpoint) {
  for (const std::string& name : checkpoint.names("*_blocks")) {
    const std::string stem = name.substr(0, name.rfind('_'));
    checkpoint.tensors[stem] = naming(fmt::format("the tensor '{}'", name), [&] {
      const auto codes = std::make_shared<const Tensor>(take_tensor(checkpoint, name));
      const Tensor exponents = take_tensor(checkpoint, stem + "_scales");
      Shape shape = exponents.shape();
      if (shape.size() < 2 || codes->row_bytes() != 16 || codes->rows() != exponents.size() ||
          exponents.row_bytes() != shape[0]) {
        throw Error(ErrorCode::bad_model, "MXFP4 needs 16 bytes of codes for each byte of its scales");
      }
      const auto assemble = [exponents](const std::byte* stored, size_t row, size_t b, std::byte* out) {
        const auto* pairs = reinterpret_cast<const uint8_t*>(stored) + 16 * b;
        const auto eight = [&](size_t first) { return spread_nibbles(word_at(pairs + first / 2)); };
        const std::array<uint64_t, 2> low{eight(0) | eight(16) << 4, eight(8) | eight(24) << 4};
        const MXFP4 block{static_cast<uint8_t>(exponents.row(row)[b]), std::bit_cast<Bytes<16>>(low)};
        std::memcpy(out, &block, sizeof block);
      };
      shape[0] *= 16;
      return Tensor(Format::named("U8"), shape, {codes, codes->row(0)})
          .assembled(Format::named("MXFP4"), 2 * shape[0], assemble);
    });
  }
}

inline void join_scales(Checkpoint& checkpoint) {
  if (!checkpoint.metadata.contains_prefix("config.")) return join_gguf_scales(checkpoint);
  const Quantization quantization = quantization_of(checkpoint.metadata);
  if (quantization == Quantization::by_tensors) join_weight_scales(checkpoint);
  if (quantization == Quantization::fp8) join_fp8_scales(checkpoint);
  if (quantization == Quantization::nvfp4) join_nvfp4_parts(checkpoint);
  if (quantization == Quantization::mxfp4) join_mxfp4_parts(checkpoint);
}

}  // namespace tfx::detail
