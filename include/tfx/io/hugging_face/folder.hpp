#pragma once

// Opens a Hugging Face folder as a `Checkpoint`. Nothing here knows a family, so whatever a family's mapping could
// still drop or replace is no error yet.

#include "tfx/core/paths.hpp"
#include "tfx/io/hugging_face/generation_config.hpp"
#include "tfx/io/hugging_face/sentence_modules.hpp"
#include "tfx/io/hugging_face/tokenizer_files.hpp"
#include "tfx/io/weight_scales.hpp"

namespace tfx::detail {

/// Whether this is a number, or infinity as Python or transformers writes it.
inline bool is_real(const nlohmann::json& value) {
  return value.is_number() || text_of(value.is_object() ? member(value, "__float__") : value) == "Infinity";
}

/// Stores `value` under `key`, and an object's members under `key.member`. A null sets `key=null`, because it does not
/// mean the same as an absent key. Mixed arrays are left out, and so are long keys, which no model reads and each
/// member would repeat.
inline void flatten_json(const std::string& key, const nlohmann::json& value, Metadata& metadata) {
  constexpr size_t max_key = 128;
  if (key.size() > max_key) return;
  const auto all = [&](auto is_kind) {
    return std::all_of(value.begin(), value.end(),
                       [&](const nlohmann::json& each) { return std::invoke(is_kind, each); });
  };
  if (value.is_object()) {
    for (const auto& [name, child] : value.items()) flatten_json(fmt::format("{}.{}", key, name), child, metadata);
  } else if (value.is_array()) {
    if (all(&nlohmann::json::is_number_integer)) {
      metadata.set(key, value.get<std::vector<int64_t>>());
    } else if (all(&nlohmann::json::is_string)) {
      metadata.set(key, value.get<std::vector<std::string>>());
    } else if (all(is_real)) {
      std::vector<double> numbers;
      for (const nlohmann::json& each : value) numbers.push_back(each.is_number() ? each.get<double>() : HUGE_VAL);
      metadata.set(key, std::move(numbers));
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

inline Metadata read_config(const std::filesystem::path& folder) {
  if (!file_exists(inside(folder, "config.json"))) {
    throw Error(ErrorCode::io, "the folder has no config.json; give a Hugging Face model folder or a GGUF file");
  }
  Metadata keys;
  with_json_file(inside(folder, "config.json"),
                 [&](const nlohmann::json& json) { flatten_json("config", json, keys); });
  return keys;
}

inline Checkpoint open_hf_folder(const std::filesystem::path& folder) {
  Checkpoint checkpoint;
  checkpoint.metadata = read_config(folder);
  quantization_of(checkpoint.metadata);
  // transformers 4 and 5 keep the settings of a processor of images or sounds in different files.
  for (const char* name : {"preprocessor_config.json", "processor_config.json"}) {
    if (!file_exists(inside(folder, name))) continue;
    with_json_file(inside(folder, name), [&](const nlohmann::json& json) {
      const nlohmann::json& nested =
          member(json, json.contains("image_processor") ? "image_processor" : "feature_extractor");
      flatten_json("config.image_processor", nested.is_null() ? json : nested, checkpoint.metadata);
    });
  }
  if (const auto path = inside(folder, "generation_config.json"); file_exists(path)) {
    with_json_file(path,
                   [&](const nlohmann::json& json) { flatten_json("config.generation", json, checkpoint.metadata); });
  }
  const std::vector<int64_t> end_tokens = read_generation_config(folder, checkpoint.metadata);
  add_safetensors(folder, checkpoint);
  SentenceModules(folder, checkpoint).read();
  HfTokenizerReader(folder, checkpoint.metadata).read(end_tokens);
  return checkpoint;
}

}  // namespace tfx::detail
