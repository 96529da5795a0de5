#pragma once

#include "tfx/io/checkpoint.hpp"

namespace tfx::detail {

/// Maps a GGUF file of version 2 or 3. Any part of a split model opens all of them.
Checkpoint open_gguf(const std::filesystem::path& path);
/// The same for a file in memory. Its tensors hold `owner`.
Checkpoint open_gguf(std::span<const std::byte> bytes, const std::shared_ptr<const void>& owner);
/// Maps one file, be it a part or the whole. Returns its keys, and adds its tensors to `checkpoint`.
Metadata add_gguf_file(const std::filesystem::path& path, Checkpoint& checkpoint);
/// Returns the keys of a file that starts with these bytes. They must hold its whole header.
Metadata read_gguf_header(std::span<const std::byte> start);

}  // namespace tfx::detail

#ifndef TFX_COMPILED
#include "tfx/io/gguf/reader-inl.hpp"
#endif
