#pragma once

// Describes a checkpoint that does not load, with all that keeps it from loading.

#include <set>

#include "tfx/runtime/load.hpp"

namespace tfx {

/// What a checkpoint holds, and how that differs from what the nearest family reads.
struct Survey {
  /// Tensors that differ only in the numbers in their names.
  struct Group {
    std::string pattern;        ///< with `#` for each number
    std::set<size_t> layers{};  ///< the first numbers
    size_t count = 0;
    Shape shape{};         ///< as the file has it
    std::string format{};  ///< as the file has it
    Shape wanted{};        ///< what the family asks for, if the keys tell that
  };

  std::map<std::string, std::string> keys;  ///< with their values as text, but for the tokenizer's
  std::vector<Group> tensors;               ///< under the file's own names

  std::string family;     ///< empty if no family reads any of the tensors
  bool is_named = false;  ///< whether the checkpoint asks for that family; if not, it is the one that reads the most

  // These have the names that the family's mapping gives.
  std::vector<std::string> missing_keys;
  std::vector<Group> missing, misshapen, left_over;
  std::vector<std::string> objections;  ///< the settings that it refuses, and any other errors
  size_t tensors_read = 0;
};

namespace detail {

/// `own` are the families that a load would try, and `others` may also be the nearest.
Survey survey_model(const std::filesystem::path& path, const Metadata& overrides, std::span<const Variant> own,
                    std::span<const Variant> others);

}  // namespace detail

/// Surveys a GGUF file or a Hugging Face folder against the families `F` and the built-in ones. `overrides` act as
/// `LoadOptions::overrides` do. It throws only if the files cannot be read.
template <class F = Builtin>
Survey survey(const std::filesystem::path& path, const Metadata& overrides = {}) try {
  using Others = std::enable_if_t<!std::is_void_v<F>, Builtin>;
  return detail::survey_model(path, overrides, detail::variants<F>(), detail::variants<Others>());
}
TFX_CATCH_OUT_OF_MEMORY

}  // namespace tfx

#ifndef TFX_COMPILED
#include "tfx/runtime/workbench/survey-inl.hpp"
#endif
