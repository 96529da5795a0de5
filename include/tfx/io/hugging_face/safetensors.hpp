#pragma once

#include <set>

#include "tfx/core/paths.hpp"
#include "tfx/io/checkpoint.hpp"
#include "tfx/io/parsing/json_file.hpp"
#include "tfx/io/parsing/tensor_extents.hpp"

namespace tfx::detail {

/// Whether this is one of the masks, tables and counters that checkpoints save beside their weights. The model computes
/// them, whatever they hold.
inline bool is_saved_buffer(std::string_view name) {
  return name.ends_with(".inv_freq") || name.ends_with(".masked_bias") || name.ends_with(".attn.bias") ||
         name.ends_with(".attention.bias") || name.ends_with(".num_batches_tracked") || name == "codebook_offsets";
}

inline void add_safetensors_file(const std::filesystem::path& path, Checkpoint& checkpoint) {
  constexpr size_t max_header = size_t{100} << 20;  // the format's own limit
  const auto file = checkpoint.files.map(path);
  const std::string_view bytes = as_text(*file);
  if (bytes.size() < 9 || bytes[8] != '{') refuse_as("safetensors", bytes);
  ByteReader in(bytes);
  const std::string_view header = in.take(in.read<uint64_t>());
  if (header.size() > max_header) throw Error(ErrorCode::bad_file, "the header is {} bytes long", header.size());

  with_json(header, [&](const nlohmann::json& entries) {
    std::vector<TensorExtent> extents;
    for (const auto& [name, entry] : entries.get_ref<const nlohmann::json::object_t&>()) {
      if (name == "__metadata__" || is_saved_buffer(name)) continue;
      const auto type = entry.at("dtype").get<std::string>();
      const std::optional<Format> known = Format::find(type);
      if (!known || (known->is_quantized() && known->block_size() > 1)) {  // GGUF's blocks are no types of safetensors.
        throw Error(
            ErrorCode::unsupported,
            "the tensor '{}' has the unknown type {}; weights may be F32, F16, BF16 or F8_E4M3; see docs/formats.md",
            name, type);
      }
      const Format format = *known;
      const std::string size_name = fmt::format("a size of the tensor '{}'", name);
      const auto size = [&](const nlohmann::json& value) { return integer_of<size_t>(value, size_name); };
      Shape shape;
      std::transform(entry.at("shape").rbegin(), entry.at("shape").rend(), std::back_inserter(shape), size);
      const size_t begin = size(entry.at("data_offsets").at(0)), end = size(entry.at("data_offsets").at(1));
      if (end < begin || end - begin != checked_bytes(name, format, shape)) {
        throw Error(ErrorCode::bad_file, "the shape of the tensor '{}' contradicts its offsets", name);
      }
      extents.push_back({name, begin, end});
      if (end > in.remaining()) continue;  // reported below, with the whole size
      Tensor tensor(format, std::move(shape), {file, file->data() + in.offset() + begin});
      if (!checkpoint.tensors.emplace(name, std::move(tensor)).second) {
        throw Error(ErrorCode::bad_file, "the tensor '{}' occurs twice", name);
      }
    }
    check_extents(std::move(extents), in.offset(), bytes.size());
  });
}

/// Adds the tensors of `model.safetensors`, or of the shards that its index lists.
inline void add_safetensors(const std::filesystem::path& folder, Checkpoint& checkpoint) {
  std::set<std::string> shards;
  if (file_exists(inside(folder, "model.safetensors"))) {
    shards.insert("model.safetensors");
  } else if (const auto index = inside(folder, "model.safetensors.index.json"); file_exists(index)) {
    with_json_file(index, [&](const nlohmann::json& json) {
      for (const auto& shard : json.at("weight_map")) shards.insert(shard.get<std::string>());
    });
  } else {
    throw Error(ErrorCode::io, "the folder has neither model.safetensors nor model.safetensors.index.json");
  }
  for (const std::string& shard : shards) {
    if (shard.find('/') != std::string::npos) {
      throw Error(ErrorCode::bad_file, "the shard '{}' is outside the folder", shard);
    }
    const std::filesystem::path path = inside(folder, shard);
    if (!file_exists(path)) throw Error(ErrorCode::io, "one of the {} shards is missing: {}", shards.size(), shard);
    naming(path.native(), [&] { add_safetensors_file(path, checkpoint); });
  }
}

}  // namespace tfx::detail
