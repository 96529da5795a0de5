#pragma once

// The file that `Session::save` writes. docs/sessions.md has its format.

#include <filesystem>

#include "tfx/runtime/sequence.hpp"

namespace tfx::detail {

struct SessionFile {
  /// `sequence` has seen a prefix of `tokens`.
  static void save(const std::filesystem::path& path, std::span<const Token> tokens, const Sequence& sequence);
  static SessionFile open(const std::filesystem::path& path, const Model& model);

  std::vector<Token> tokens;
  Sequence sequence;  ///< empty if the saved state does not suit the model's settings
};

}  // namespace tfx::detail

#ifndef TFX_COMPILED
#include "tfx/runtime/session_file-inl.hpp"
#endif
