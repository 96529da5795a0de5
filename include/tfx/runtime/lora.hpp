#pragma once

// LoRA adapters. `tfx.hpp` leaves this header out, to keep header-only builds short.

#include <filesystem>

#include "tfx/runtime/adapter.hpp"

namespace tfx {

/// Reads a GGUF adapter, as llama.cpp's converter writes them. The model is not changed: give the result to the
/// sessions that are to use it. Throws if any of its tensors does not fit the model.
Adapter load_adapter(const Model& model, const std::filesystem::path& path);

namespace detail {
Adapter make_adapter(const Model& model, Checkpoint file);
}

}  // namespace tfx

#ifndef TFX_COMPILED
#include "tfx/runtime/lora-inl.hpp"
#endif
