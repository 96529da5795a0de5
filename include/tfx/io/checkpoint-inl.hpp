#pragma once

#include "tfx/io/checkpoint.hpp"

namespace tfx {
namespace detail {

/// Returns what the wildcards of `pattern` stand for in `name`, and then the suffix, or nothing if they do not match.
inline std::optional<std::vector<std::string_view>> match_name(std::string_view pattern, std::string_view name) {
  const size_t literal = std::min(pattern.find_first_of("#*"), pattern.size());
  if (!name.starts_with(pattern.substr(0, literal))) return std::nullopt;
  name.remove_prefix(literal);
  if (literal == pattern.size()) {
    if (name.empty() || name == ".weight" || name == ".bias") return std::vector{name};
    return std::nullopt;
  }
  const bool number = pattern[literal] == '#';
  const size_t longest = number ? std::min(name.find_first_not_of("0123456789"), name.size()) : name.size();
  for (size_t length = number ? 1 : 0; length <= longest; ++length) {
    if (auto parts = match_name(pattern.substr(literal + 1), name.substr(length))) {
      parts->insert(parts->begin(), name.substr(0, length));
      return parts;
    }
  }
  return std::nullopt;
}

}  // namespace detail

TFX_INLINE std::string Checkpoint::architecture() const { return metadata.get<std::string>("general.architecture"); }

TFX_INLINE std::string Checkpoint::key(std::string_view name) const {
  return fmt::format("{}.{}", architecture(), name);
}

TFX_INLINE void Checkpoint::import_keys(NamePairs pairs) {
  for (const auto& [from, to] : pairs) {
    const auto entry = metadata.entries().find(fmt::format("config.{}", from));
    if (entry != metadata.entries().end()) metadata.set(key(to), entry->second);
  }
}

TFX_INLINE void Checkpoint::rename(NamePairs pairs) {
  for (const auto& [pattern, replacement] : pairs) {
    std::vector<std::pair<std::string, std::string>> moves;
    for (const auto& [name, tensor] : tensors) {
      const auto parts = detail::match_name(pattern, name);
      if (!parts) continue;
      std::string renamed;
      size_t part = 0;
      for (const char& c : replacement) {
        renamed += (c == '#' || c == '*') && part + 1 < parts->size() ? (*parts)[part++] : std::string_view(&c, 1);
      }
      moves.emplace_back(name, renamed.append(parts->back()));
    }
    for (auto& [from, to] : moves) {
      auto node = tensors.extract(from);
      node.key() = to;
      if (!tensors.insert(std::move(node)).inserted) {
        throw Error(ErrorCode::bad_model, "the tensors '{}' and '{}' are two names for one thing", from, to);
      }
    }
  }
}

TFX_INLINE std::vector<std::string> Checkpoint::names(std::string_view pattern) const {
  std::vector<std::string> found;
  for (const auto& [name, tensor] : tensors) {
    if (detail::match_name(pattern, name)) found.push_back(name);
  }
  return found;
}

TFX_INLINE void Checkpoint::edit(std::string_view pattern, const std::function<Tensor(const Tensor&)>& change) {
  for (const std::string& name : names(pattern)) {
    tensors[name] = detail::naming(fmt::format("the tensor '{}'", name), [&] { return change(tensors[name]); });
  }
}

TFX_INLINE void Checkpoint::erase(std::string_view pattern) {
  for (const std::string& name : names(pattern)) tensors.erase(name);
}

TFX_INLINE void Checkpoint::refuse(const Error& error) const {
  if (objections == nullptr) throw Error(error);
  objections->emplace_back(error.what());
}

}  // namespace tfx
