#pragma once

#include <filesystem>

#include "tfx/runtime/engine/sequence.hpp"

namespace tfx::detail {

/// The contents of the file that `Session::save` writes. docs/sessions.md has its format.
struct SessionFile {
  /// `sequence` has seen a prefix of `tokens`. `settings` are the model's, unless adapters have changed them.
  static void save(const std::filesystem::path& path, std::span<const Token> tokens, std::span<const Inset> insets,
                   const Sequence& sequence, std::optional<uint64_t> settings = {});
  static SessionFile open(const std::filesystem::path& path, const Model& model, std::optional<uint64_t> settings = {});

  std::vector<Token> tokens;
  std::vector<Inset> insets;
  Sequence sequence;  ///< It is empty if the saved state does not suit the model's settings
};

}  // namespace tfx::detail

#ifndef TFX_COMPILED
#include "tfx/runtime/session/session_file-inl.hpp"
#endif
