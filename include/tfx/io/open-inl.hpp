#pragma once

#include <fstream>

#include "tfx/core/paths.hpp"
#include "tfx/io/gguf/reader.hpp"
#include "tfx/io/hugging_face/generation_config.hpp"
#include "tfx/io/hugging_face/safetensors.hpp"
#include "tfx/io/hugging_face/tokenizer_files.hpp"
#include "tfx/io/open.hpp"

namespace tfx {
namespace detail {

/// Stores `value` under `key`, and an object's members under `key.member`. A null sets `key=null`, because it does not
/// mean the same as an absent key. Mixed arrays are left out, and so are long keys, which no model reads and each
/// member would repeat.
inline void flatten_json(const std::string& key, const nlohmann::json& value, Metadata& metadata) {
  constexpr size_t max_key = 128;
  if (key.size() > max_key) return;
  const auto all = [&](auto is_kind) { return std::all_of(value.begin(), value.end(), std::mem_fn(is_kind)); };
  if (value.is_object()) {
    for (const auto& [name, child] : value.items()) flatten_json(fmt::format("{}.{}", key, name), child, metadata);
  } else if (value.is_array()) {
    if (all(&nlohmann::json::is_number_integer)) {
      metadata.set(key, value.get<std::vector<int64_t>>());
    } else if (all(&nlohmann::json::is_number)) {
      metadata.set(key, value.get<std::vector<double>>());
    } else if (all(&nlohmann::json::is_string)) {
      metadata.set(key, value.get<std::vector<std::string>>());
    }
  } else if (value.is_null()) {
    metadata.set(key + "=null", true);
  } else if (value.is_boolean()) {
    metadata.set(key, value.get<bool>());
  } else if (value.is_number_integer()) {
    metadata.set(key, value.get<int64_t>());
  } else if (value.is_number()) {
    metadata.set(key, value.get<double>());
  } else if (value.is_string()) {
    metadata.set(key, value.get<std::string>());
  }
}

inline Checkpoint open_hf_folder(const std::filesystem::path& folder) {
  if (!file_exists(inside(folder, "config.json"))) {
    throw Error(ErrorCode::io, "the folder has no config.json; give a Hugging Face model folder or a GGUF file");
  }
  Checkpoint checkpoint;
  with_json_file(inside(folder, "config.json"),
                 [&](const nlohmann::json& json) { flatten_json("config", json, checkpoint.metadata); });
  if (const auto method = checkpoint.config<std::string>("quantization_config.quant_method")) {
    throw Error(ErrorCode::unsupported, "weights quantised by '{}' are not supported; use the unquantised model",
                *method);
  }
  // transformers 4 and 5 keep an image processor's settings in different files.
  for (const char* name : {"preprocessor_config.json", "processor_config.json"}) {
    if (!file_exists(inside(folder, name))) continue;
    with_json_file(inside(folder, name), [&](const nlohmann::json& json) {
      const nlohmann::json& nested = member(json, "image_processor");
      flatten_json("config.image_processor", nested.is_null() ? json : nested, checkpoint.metadata);
    });
  }
  read_generation_config(folder, checkpoint.metadata);
  try {
    add_safetensors(folder, checkpoint);
    HfTokenizerReader(folder, checkpoint.metadata).read();
  } catch (const Error& error) {
    if (error.code() == ErrorCode::unsupported) reject_encoder(checkpoint.metadata);
    throw;
  }
  return checkpoint;
}

TFX_INLINE Checkpoint open_safetensors(const std::filesystem::path& path) {
  Checkpoint checkpoint;
  add_safetensors_file(path, checkpoint);
  return checkpoint;
}

}  // namespace detail

TFX_INLINE bool is_model_file(const std::filesystem::path& path) try {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored)) return false;
  const auto has_weights = [](const std::filesystem::path& folder) {
    return detail::file_exists(detail::inside(folder, "model.safetensors")) ||
           detail::file_exists(detail::inside(folder, "model.safetensors.index.json"));
  };
  for (const std::filesystem::path& name : {path, std::filesystem::canonical(path, ignored)}) {
    const std::filesystem::path extension = name.extension(), folder = name.parent_path();
    if ((extension == ".json" || extension == ".model") && has_weights(folder)) return true;
    if (extension == ".jinja" && (has_weights(folder) || has_weights(folder.parent_path()))) return true;
  }
  std::array<char, 10> start{};
  std::ifstream(path, std::ios::binary).read(start.data(), start.size());
  const std::string_view head(start.data(), start.size());
  // A safetensors file starts with the length of a JSON object, which is below 2^32.
  return head.starts_with("GGUF") || head.ends_with(std::string_view("\0\0\0\0{\"", 6));
}
TFX_CATCH_OUT_OF_MEMORY

TFX_INLINE Checkpoint open_checkpoint(const std::filesystem::path& path) {
  return detail::naming(path.native(), [&] {
    std::error_code ignored;
    return std::filesystem::is_directory(path, ignored) ? detail::open_hf_folder(path) : detail::open_gguf(path);
  });
}

}  // namespace tfx
