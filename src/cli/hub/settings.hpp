#pragma once

// The environment, read as huggingface_hub reads it.

#include <tfx/io/text_file.hpp>

#include "cli/http.hpp"
#include "cli/hub/files.hpp"

namespace cli::hub {

inline bool is_set(const char* variable) {
  const std::string value = lowercase(environment(variable).value_or(""));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

/// A service's settings pass through no shell, so a leading tilde is expanded here.
inline std::optional<fs::path> path_from(const char* variable) {
  const std::optional<std::string> value = environment(variable), home = environment("HOME");
  if (value && home && (*value == "~" || value->starts_with("~/"))) return *home + value->substr(1);
  return value;
}

inline std::optional<fs::path> user_cache(const char* program) {
  if (const auto folder = path_from("XDG_CACHE_HOME")) return *folder / program;
  if (const auto home = path_from("HOME")) return *home / ".cache" / program;
  return std::nullopt;
}

inline std::optional<fs::path> in_hf_home(const char* name) {
  const std::optional<fs::path> home = environment("HF_HOME") ? path_from("HF_HOME") : user_cache("huggingface");
  return home ? std::optional(*home / name) : std::nullopt;
}

inline fs::path cache_folder() {
  for (const char* variable : {"TFX_CACHE", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}) {
    if (const auto folder = path_from(variable)) return *folder;
  }
  if (const auto folder = in_hf_home("hub")) return *folder;
  throw Error(ErrorCode::io, "there is no place for downloads: set HF_HOME or TFX_CACHE");
}

/// The variable that forbids requests, or null.
inline const char* offline_variable() {
  const char* variable = environment("HF_HUB_OFFLINE") ? "HF_HUB_OFFLINE" : "TRANSFORMERS_OFFLINE";
  return is_set(variable) ? variable : nullptr;
}

inline std::string endpoint() {
  std::string url = environment("HF_ENDPOINT").value_or("https://huggingface.co");
  while (url.ends_with('/')) url.pop_back();
  return url;
}

/// Empty if there is none.
inline std::string token() {
  if (is_set("HF_HUB_DISABLE_IMPLICIT_TOKEN")) return {};
  const auto cleaned = [](std::string text) {
    std::erase_if(text, [](unsigned char c) { return c <= ' '; });  // A line break would end the header.
    return text;
  };
  for (const char* variable : {"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"}) {
    if (std::string text = cleaned(environment(variable).value_or("")); !text.empty()) return text;
  }
  const auto file = environment("HF_TOKEN_PATH") ? path_from("HF_TOKEN_PATH") : in_hf_home("token");
  std::error_code unreadable;
  return file && fs::exists(*file, unreadable) ? cleaned(tfx::read_text_file(*file)) : "";
}

}  // namespace cli::hub
