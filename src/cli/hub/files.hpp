#pragma once

// Which files of a repository make up the model that was asked for.

#include <fmt/ranges.h>

#include <optional>
#include <vector>

#include "cli/hub/name.hpp"

namespace cli::hub {

/// A file at one commit.
struct Entry {
  std::string path;
  size_t size = 0;
  std::string git_sha1{};    ///< of the git blob, which for a file in LFS is only a pointer
  std::string lfs_sha256{};  ///< of the contents, for a file in LFS
  std::string xet_hash{};    ///< kept for other programs

  bool in_lfs() const { return !lfs_sha256.empty(); }
  /// The hash that the contents must have, and their name in the cache.
  const std::string& etag() const { return in_lfs() ? lfs_sha256 : git_sha1; }
  bool has_hash() const { return is_hex(etag(), in_lfs() ? 64 : 40); }
};

using Entries = std::vector<Entry>;

inline bool has_size(const fs::path& path, size_t size) {
  std::error_code missing;
  return fs::file_size(path, missing) == size && !missing;
}

inline std::string lowercase(std::string text) {
  std::ranges::transform(text, text.begin(), [](unsigned char c) { return static_cast<char>(std::tolower(c)); });
  return text;
}

/// "a-00001-of-00003.gguf" gives "a" and "00003"; "a.gguf" gives "a" and nothing. The parts of a model share both.
inline std::pair<std::string, std::string> stem_and_count(const std::string& path) {
  constexpr size_t extension = 5, part = 20;
  const bool split =
      path.size() > part && path[path.size() - part] == '-' && path.compare(path.size() - 14, 4, "-of-") == 0;
  return {path.substr(0, path.size() - (split ? part : extension)), split ? path.substr(path.size() - 10, 5) : ""};
}

/// The word that marks a GGUF file as an encoder, an importance matrix or a draft head. A model has none.
inline std::string_view sidecar_mark(const std::string& path) {
  const std::string name = fs::path(path).filename(), lower = lowercase(name);
  for (const std::string_view mark : {"mmproj", "imatrix"}) {
    if (lower.find(mark) != std::string::npos) return mark;
  }
  // In capitals inside a name, these describe a whole model that has such a head.
  for (const std::string_view mark : {"mtp-", "eagle3-", "dflash-", "dspark-"}) {
    if (lower.starts_with(mark) || name.find(mark) != std::string::npos) return mark;
  }
  return {};
}

/// The safetensors and all that is read beside them; nothing if the repository is not such a model.
inline Entries folder_files(Entries files) {
  constexpr std::array settings{"config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json",
                                "tokenizer.model", "tiktoken.model", "special_tokens_map.json", "added_tokens.json",
                                "chat_template.jinja", "chat_template.json", "model.safetensors.index.json",
                                "processor_config.json", "preprocessor_config.json", "vocab.txt", "modules.json",
                                "sentence_bert_config.json", "config_sentence_transformers.json",
                                // LFM2-Audio's decoders
                                "tokenizer-e351c8d8-checkpoint125.safetensors", "audio_detokenizer/config.json",
                                "audio_detokenizer/model.safetensors"};
  const auto is_weights = [](const Entry& file) {
    return file.path.starts_with("model") && file.path.ends_with(".safetensors") &&
           file.path.find('/') == std::string::npos;
  };
  if (std::ranges::none_of(files, is_weights) || std::ranges::count(files, "config.json", &Entry::path) == 0) return {};
  std::erase_if(files, [&](const Entry& file) {
    const bool is_template = file.path.starts_with("additional_chat_templates/") && file.path.ends_with(".jinja");
    // The modules of sentence-transformers lie in folders such as 1_Pooling and 2_Dense.
    const fs::path path = file.path;
    const std::string folder = path.parent_path();
    const bool is_module = !folder.empty() && std::isdigit(static_cast<unsigned char>(folder[0])) != 0 &&
                           (path.filename() == "config.json" || path.filename() == "model.safetensors");
    return !is_weights(file) && !is_template && !is_module && std::ranges::count(settings, file.path) == 0;
  });
  return files;
}

/// All parts of the GGUF model that `selector` names, as a file or as the quantisation that ends a file's name.
inline Entries gguf_files(Entries files, const std::string& selector) {
  std::erase_if(files, [&](const Entry& file) {
    return !file.path.ends_with(".gguf") || sidecar_mark(file.path) != sidecar_mark(selector);
  });
  std::ranges::sort(files, {},
                    [](const Entry& file) { return std::pair(stem_and_count(file.path).first.size(), file.path); });
  const auto chosen = std::ranges::find_if(files, [&](const Entry& file) {
    const std::string stem = lowercase(stem_and_count(file.path).first);
    return selector.empty() || file.path == selector || file.path.ends_with('/' + selector) ||
           std::ranges::any_of(std::string_view("-._/"),
                               [&](char before) { return stem.ends_with(before + lowercase(selector)); });
  });
  if (chosen == files.end()) return {};
  std::erase_if(
      files, [model = stem_and_count(chosen->path)](const Entry& file) { return stem_and_count(file.path) != model; });
  return files;
}

/// Without a selector: the folder if there is one, and otherwise a middling quantisation. Nothing if none fits.
inline Entries select_files(const Entries& files, const std::string& selector) {
  if (!selector.empty()) return gguf_files(files, selector);
  Entries chosen = folder_files(files);
  for (const char* usual : {"Q4_K_M", "Q8_0", "Q4_0", ""}) {
    if (chosen.empty()) chosen = gguf_files(files, usual);
  }
  return chosen;
}

/// Says why `select_files` found nothing.
[[noreturn]] inline void refuse_selector(const Entries& files, const std::string& selector) {
  std::vector<std::string> names;
  for (const Entry& file : files) {
    if (file.path.ends_with(".gguf")) names.push_back(file.path);
  }
  if (!names.empty()) {
    throw Error(ErrorCode::io, "no file {}; there are {}",
                selector.empty() ? "is a model" : "matches '" + selector + "'", fmt::join(names, ", "));
  }
  if (selector.empty()) {
    throw Error(ErrorCode::io, "the repository has neither safetensors with a config.json nor a GGUF file");
  }
  throw Error(ErrorCode::io, "the repository has no GGUF file; leave out ':{}', and use --quant to quantise", selector);
}

/// What to open, if `folder` holds all of `files`.
inline std::optional<fs::path> model_in(const fs::path& folder, const Entries& files) {
  const auto is_there = [&](const Entry& file) { return has_size(folder / file.path, file.size); };
  if (files.empty() || !std::ranges::all_of(files, is_there)) return std::nullopt;
  return files[0].path.ends_with(".gguf") ? folder / files[0].path : folder;
}

}  // namespace cli::hub
