#pragma once

#include "tfx/io/checkpoint.hpp"

namespace tfx {

/// Maps a GGUF file (any part of a split one) or a Hugging Face folder. No weight is read yet.
Checkpoint open_checkpoint(const std::filesystem::path& path);

/// The keys of a GGUF file, or those of a folder's `config.json` under "config.". A folder's other files are not
/// opened.
Metadata read_keys(const std::filesystem::path& path);

/// The same keys from the first bytes of a GGUF file, or from the text of a `config.json`, for a download that has just
/// begun. It returns nothing if the bytes are too few or are damaged, and throws if they name a format that tfx lacks.
std::optional<Metadata> peek_keys(std::string_view start);

/// Whether these keys are those of a draft head such as EAGLE-3, which runs only as `LoadOptions::draft_head`.
bool is_draft_head(const Metadata& keys);

/// Whether the file is a GGUF or safetensors file, or holds the settings, tokenizer or template of a folder that has
/// weights. For programs that must not write over one.
bool is_model_file(const std::filesystem::path& path);

/// Whether `file` is `input` under any name, or is one of the files that the model in the folder `input` consists of.
bool is_part_of(const std::filesystem::path& file, const std::filesystem::path& input);

namespace detail {

/// Maps one safetensors file, which has tensors but no config.
Checkpoint open_safetensors(const std::filesystem::path& path);

}  // namespace detail
}  // namespace tfx

#ifndef TFX_COMPILED
#include "tfx/io/open-inl.hpp"
#endif
