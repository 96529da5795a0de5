#pragma once

#include "tfx/io/checkpoint.hpp"

namespace tfx {

/// Maps a GGUF file (any part of a split one) or a Hugging Face folder. No weight is read yet.
Checkpoint open_checkpoint(const std::filesystem::path& path);

}  // namespace tfx

#ifndef TFX_COMPILED
#include "tfx/io/open-inl.hpp"
#endif
