#pragma once

// Declares the loading of the built-in families without showing any of them, which keeps <tfx/chat.hpp> light.
// The functions are templates only so that a header-only program compiles the families if it calls one, and not before.

#include <filesystem>

#include "tfx/runtime/load_options.hpp"
#include "tfx/runtime/model.hpp"

namespace tfx {

/// Loads a GGUF file or a Hugging Face folder of any built-in family. The file's `general.architecture` picks it.
template <int = 0>
Model load(const std::filesystem::path& path, const LoadOptions& options = {});

/// Loads a GGUF file that is in memory, at any alignment. The bytes must stay as they are for as long as the model
/// lives; it holds `owner` that long.
template <int = 0>
Model load_from_memory(std::span<const std::byte> gguf, const LoadOptions& options = {},
                       const std::shared_ptr<const void>& owner = {});

/// Checks a model as `load` does and describes it, without reading its matrices.
template <int = 0>
ModelInfo inspect(const std::filesystem::path& path, const LoadOptions& options = {});

/// Throws as `load` would if no built-in family runs the model that has these keys, from `read_keys` or `peek_keys`.
template <int = 0>
void require_family(const Metadata& keys);

}  // namespace tfx
