#pragma once

// Which files of a repository make up the model that was asked for.

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <string>
#include <tfx/core/error.hpp>
#include <vector>

namespace cli {

struct HubFile {
  std::string path;
  size_t size = 0;
  std::string id{};  ///< changes with the contents
};

using HubFiles = std::vector<HubFile>;

inline std::string lowercase(std::string text) {
  std::ranges::transform(text, text.begin(), [](unsigned char c) { return static_cast<char>(std::tolower(c)); });
  return text;
}

/// "a-00001-of-00003.gguf" and "a.gguf" both give "a".
inline std::string gguf_stem(const std::string& path) {
  constexpr size_t extension = 5, part = 20;
  const bool split =
      path.size() > part && path[path.size() - part] == '-' && path.compare(path.size() - 14, 4, "-of-") == 0;
  return path.substr(0, path.size() - (split ? part : extension));
}

/// The config, the tokenizer and the safetensors; nothing if the repository is not such a model.
inline HubFiles folder_files(HubFiles files) {
  constexpr std::array wanted{"config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json",
                              "tokenizer.model", "special_tokens_map.json", "chat_template.jinja",
                              "model.safetensors.index.json", "processor_config.json", "preprocessor_config.json",
                              // LFM2-Audio's decoders
                              "tokenizer-e351c8d8-checkpoint125.safetensors", "audio_detokenizer/config.json",
                              "audio_detokenizer/model.safetensors"};
  const auto is_weights = [](const HubFile& file) {
    return file.path.starts_with("model") && file.path.ends_with(".safetensors") &&
           file.path.find('/') == std::string::npos;
  };
  if (std::ranges::none_of(files, is_weights) || std::ranges::count(files, "config.json", &HubFile::path) == 0) {
    return {};
  }
  std::erase_if(files,
                [&](const HubFile& file) { return !is_weights(file) && std::ranges::count(wanted, file.path) == 0; });
  return files;
}

/// All parts of the GGUF model that `selector` names, as a file or as the quantisation that ends a file's name.
inline HubFiles gguf_files(HubFiles files, const std::string& selector) {
  const auto is_encoder = [](const std::string& name) { return lowercase(name).find("mmproj") != std::string::npos; };
  std::erase_if(files, [&](const HubFile& file) {
    return !file.path.ends_with(".gguf") || is_encoder(file.path) != is_encoder(selector);
  });
  std::ranges::sort(files, {}, [](const HubFile& file) { return std::pair(gguf_stem(file.path).size(), file.path); });
  const auto chosen = std::ranges::find_if(files, [&](const HubFile& file) {
    const std::string stem = lowercase(gguf_stem(file.path));
    return selector.empty() || file.path == selector || file.path.ends_with('/' + selector) ||
           std::ranges::any_of(std::string_view("-._/"),
                               [&](char before) { return stem.ends_with(before + lowercase(selector)); });
  });
  if (chosen == files.end()) return {};
  std::erase_if(files, [stem = gguf_stem(chosen->path)](const HubFile& file) { return gguf_stem(file.path) != stem; });
  return files;
}

/// Without a selector: the folder if there is one, and otherwise a middling quantisation.
inline HubFiles select_files(const HubFiles& files, const std::string& selector) {
  HubFiles chosen = selector.empty() ? folder_files(files) : gguf_files(files, selector);
  for (const char* usual : {"Q4_K_M", "Q8_0", "Q4_0", ""}) {
    if (chosen.empty() && selector.empty()) chosen = gguf_files(files, usual);
  }
  if (!chosen.empty()) return chosen;
  if (selector.empty()) {
    throw tfx::Error(tfx::ErrorCode::io, "the repository has neither safetensors with a config.json nor a GGUF file");
  }
  std::vector<std::string> names;
  for (const HubFile& file : files) {
    if (file.path.ends_with(".gguf")) names.push_back(file.path);
  }
  if (names.empty()) {
    throw tfx::Error(tfx::ErrorCode::io,
                     "the repository has no GGUF file; leave out ':{}', and use --quant to quantise", selector);
  }
  throw tfx::Error(tfx::ErrorCode::io, "no file matches '{}'; there are {}", selector, fmt::join(names, ", "));
}

}  // namespace cli
