#pragma once

#include "tfx/io/checkpoint.hpp"

namespace tfx {

/// Maps a GGUF file (any part of a split one) or a Hugging Face folder. No weight is read yet.
Checkpoint open_checkpoint(const std::filesystem::path& path);

namespace detail {

/// Tensors without a config.
Checkpoint open_safetensors(const std::filesystem::path& path);

}  // namespace detail
}  // namespace tfx

#ifndef TFX_COMPILED
#include "tfx/io/open-inl.hpp"
#endif
