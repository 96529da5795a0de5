#pragma once

#include <dirent.h>

#include <fstream>

#include "tfx/core/paths.hpp"
#include "tfx/io/gguf/reader.hpp"
#include "tfx/io/hugging_face/folder.hpp"
#include "tfx/io/open.hpp"

namespace tfx {
namespace detail {

TFX_INLINE Checkpoint open_safetensors(const std::filesystem::path& path) {
  Checkpoint checkpoint;
  add_safetensors_file(path, checkpoint);
  return checkpoint;
}

}  // namespace detail

TFX_INLINE bool is_draft_head(const Metadata& keys) {
  const auto architecture = keys.find<std::string>("general.architecture");
  return keys.contains("config.draft_vocab_size") || (architecture && keys.contains(*architecture + ".target_layers"));
}

TFX_INLINE bool is_model_file(const std::filesystem::path& path) try {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored)) return false;
  const auto has_weights = [](const std::filesystem::path& folder) {
    return detail::file_exists(detail::inside(folder, "model.safetensors")) ||
           detail::file_exists(detail::inside(folder, "model.safetensors.index.json"));
  };
  for (const std::filesystem::path& name : {path, std::filesystem::canonical(path, ignored)}) {
    const std::filesystem::path extension = name.extension(), folder = name.parent_path();
    const bool is_vocabulary =
        extension == ".model" || name.filename() == "merges.txt" || name.filename() == "vocab.txt";
    if ((extension == ".json" || is_vocabulary) && has_weights(folder)) return true;
    if (extension == ".json" && detail::file_exists(detail::inside(folder.parent_path(), "modules.json")) &&
        name.filename() == "config.json")
      return true;
    if (extension == ".jinja" && (has_weights(folder) || has_weights(folder.parent_path()))) return true;
  }
  std::array<char, 10> start{};
  std::ifstream(path, std::ios::binary).read(start.data(), start.size());
  const std::string_view head(start.data(), start.size());
  // A safetensors file starts with the length of a JSON object, which is below 2^32.
  return head.starts_with("GGUF") || head.ends_with(std::string_view("\0\0\0\0{\"", 6));
}
TFX_CATCH_OUT_OF_MEMORY

TFX_INLINE bool is_part_of(const std::filesystem::path& file, const std::filesystem::path& input) try {
  namespace fs = std::filesystem;
  std::error_code ignored;
  if (!fs::is_regular_file(file, ignored)) return false;
  if (fs::equivalent(input, file, ignored)) return true;
  // A folder's file may have a second name outside it. A GGUF file that lies in the folder is a model of its own.
  // libstdc++'s `directory_iterator` ends the program if an allocation fails.
  const std::unique_ptr<DIR, int (*)(DIR*)> folder(::opendir(input.c_str()), ::closedir);
  while (const dirent* entry = folder ? ::readdir(folder.get()) : nullptr) {
    const fs::path member = detail::inside(input, entry->d_name);
    if (member.extension() != ".gguf" && fs::equivalent(member, file, ignored) && is_model_file(member)) return true;
  }
  return false;
}
TFX_CATCH_OUT_OF_MEMORY

TFX_INLINE Metadata read_keys(const std::filesystem::path& path) {
  return detail::naming(path.native(), [&] {
    std::error_code ignored;
    return std::filesystem::is_directory(path, ignored) ? detail::read_config(path) : detail::open_gguf(path).metadata;
  });
}

TFX_INLINE std::optional<Metadata> peek_keys(std::string_view start) try {
  if (start.starts_with("GGUF")) return detail::read_gguf_header(std::as_bytes(std::span(start)));
  Metadata keys;
  detail::with_json(detail::with_python_words_quoted(start),
                    [&](const nlohmann::json& json) { detail::flatten_json("config", json, keys); });
  detail::quantization_of(keys);
  return keys;
} catch (const Error& error) {
  if (error.code() != ErrorCode::bad_file) throw;
  return std::nullopt;
}
TFX_CATCH_OUT_OF_MEMORY

TFX_INLINE Checkpoint open_checkpoint(const std::filesystem::path& path) {
  return detail::naming(path.native(), [&] {
    std::error_code ignored;
    return std::filesystem::is_directory(path, ignored) ? detail::open_hf_folder(path) : detail::open_gguf(path);
  });
}

}  // namespace tfx
