#pragma once

#include "tfx/core/paths.hpp"
#include "tfx/io/generation_config.hpp"
#include "tfx/io/gguf.hpp"
#include "tfx/io/hf_tokenizer.hpp"
#include "tfx/io/open.hpp"
#include "tfx/io/safetensors.hpp"

namespace tfx {
namespace detail {

/// Stores `value` under `key`, an object's members under `key.member`. Nulls and mixed arrays are left out, and so
/// are long keys, which no model reads and each member would repeat.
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

TFX_INLINE Checkpoint open_checkpoint(const std::filesystem::path& path) {
  return detail::naming(path.native(), [&] {
    std::error_code ignored;
    return std::filesystem::is_directory(path, ignored) ? detail::open_hf_folder(path) : detail::open_gguf(path);
  });
}

}  // namespace tfx
