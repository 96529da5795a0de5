#pragma once

// Reads `generation_config.json`: the sampling that a Hugging Face folder recommends, and its end tokens.

#include "tfx/core/paths.hpp"
#include "tfx/io/parsing/json_file.hpp"

namespace tfx::detail {

inline void import_sampling(const nlohmann::json& config, Metadata& metadata) {
  const auto set = [&](std::string_view key, auto value) {
    metadata.set(fmt::format("general.sampling.{}", key), value);
  };
  for (const auto& [name, key] : {std::pair{"temperature", "temp"},
                                  {"top_p", "top_p"},
                                  {"min_p", "min_p"},
                                  {"repetition_penalty", "penalty_repeat"},
                                  {"frequency_penalty", "penalty_freq"},
                                  {"presence_penalty", "penalty_present"}}) {
    const nlohmann::json& value = member(config, name);
    if (value.is_null()) continue;
    if (!value.is_number()) throw Error(ErrorCode::bad_file, "'{}' cannot be of the type {}", name, value.type_name());
    set(key, value.get<double>());
  }
  if (const nlohmann::json& count = member(config, "top_k"); !count.is_null()) {
    set("top_k", std::max(0, integer_of<int32_t>(count, "'top_k'")));  // Some publishers write -1 for no limit.
  }
  if (member(config, "do_sample") == false) set("temp", 0.0);
  // transformers penalises the whole sequence. llama.cpp has no value for that, so this one exceeds the contexts.
  if (metadata.find<double>("general.sampling.penalty_repeat").value_or(1) != 1) set("penalty_last_n", 1 << 20);
}

/// Sets the `general.sampling` keys, and returns the ids that end a text.
inline std::vector<int64_t> read_generation_config(const std::filesystem::path& folder, Metadata& metadata) {
  std::vector<int64_t> end_tokens;
  const std::filesystem::path path = inside(folder, "generation_config.json");
  if (!file_exists(path)) return end_tokens;
  with_json_file(path, [&](const nlohmann::json& config) {
    import_sampling(config, metadata);
    for (const nlohmann::json& id : member(config, "eos_token_id")) {
      end_tokens.push_back(integer_of<Token>(id, "'eos_token_id'"));
    }
  });
  return end_tokens;
}

}  // namespace tfx::detail
