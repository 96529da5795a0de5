#pragma once

#include <filesystem>
#include <functional>
#include <initializer_list>
#include <map>
#include <memory>
#include <string>

#include "tfx/core/pages.hpp"
#include "tfx/core/tensor.hpp"
#include "tfx/io/metadata.hpp"

namespace tfx {

/// The keys and tensors of a model on disk, whatever its container. Editing the view never changes the files.
///
/// A Hugging Face folder starts with its own tensor names, its `config.json` under "config." (nested objects joined by
/// dots) and its tokenizer under the GGUF keys. A family's `HuggingFace` option then edits it into GGUF's terms.
///
/// In the patterns that the editing functions take, `#` stands for a number and `*` for any text. A pattern matches a
/// whole name, with or without a last `.weight` or `.bias`.
class Checkpoint {
 public:
  /// Tensors by name.
  using Tensors = std::map<std::string, Tensor, std::less<>>;
  /// Pairs of an old and a new name.
  using NamePairs = std::initializer_list<std::pair<std::string_view, std::string_view>>;

  Metadata metadata;
  Tensors tensors;
  detail::MappedFiles files{};
  std::vector<std::string>* objections = nullptr;  ///< set only by `survey`

  /// The value of `general.architecture`.
  std::string architecture() const;
  /// The full name of one of the architecture's keys: "block_count" gives "llama.block_count".
  std::string key(std::string_view name) const;

  /// A value of `config.json`.
  template <class T>
  std::optional<T> config(std::string_view name) const {
    return metadata.find<T>(fmt::format("config.{}", name));
  }

  /// Takes pairs of {name in `config.json`, key}, and sets each of the architecture's keys whose name the config has.
  void import_keys(NamePairs pairs);

  /// The names of the tensors that match.
  std::vector<std::string> names(std::string_view pattern) const;
  /// Takes pairs of {pattern, new name}, and renames what matches. Wildcards and the suffix carry over in order.
  void rename(NamePairs pairs);
  /// Replaces each tensor that matches by what `change` makes of it.
  void edit(std::string_view pattern, const std::function<Tensor(const Tensor&)>& change);
  /// Drops the tensors that match.
  void erase(std::string_view pattern);

  /// Throws `error`, for a setting that the family would run wrongly. `survey` notes it instead and goes on, so that it
  /// can list them all.
  void refuse(const Error& error) const;
};

}  // namespace tfx

#ifndef TFX_COMPILED
#include "tfx/io/checkpoint-inl.hpp"
#endif
