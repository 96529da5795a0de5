#pragma once

// Steps that the importers of encoders and decoders share.

#include "tfx/family/import.hpp"
#include "tfx/io/open.hpp"

namespace tfx::detail {

inline bool is_folder(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::is_directory(path, ignored);
}

/// Drops the tensors whose names have none of these beginnings.
inline void keep_only(Checkpoint& checkpoint, std::initializer_list<std::string_view> prefixes) {
  std::erase_if(checkpoint.tensors, [&](const auto& entry) {
    return std::ranges::none_of(prefixes, [&](std::string_view prefix) { return entry.first.starts_with(prefix); });
  });
}

inline const Tensor& find_tensor(const Checkpoint& checkpoint, std::string_view name) {
  const auto found = checkpoint.tensors.find(name);
  if (found == checkpoint.tensors.end() || found->second.size() == 0) {
    throw Error(ErrorCode::bad_model, "the tensor '{}' is missing", name);
  }
  return found->second;
}

/// Removes a tensor of `size` values from the view, and returns them.
inline std::vector<float> take_values(Checkpoint& checkpoint, const std::string& name, size_t size) {
  std::vector<float> values = find_tensor(checkpoint, name).values();
  if (values.size() != size) {
    throw Error(ErrorCode::bad_model, "the tensor '{}' has {} values, where {} are needed", name, values.size(), size);
  }
  checkpoint.tensors.erase(name);
  return values;
}

/// Throws unless `config.json` has these values or none. They are what tfx computes with.
template <class T>
void require_settings(const Checkpoint& checkpoint, std::initializer_list<std::pair<std::string_view, T>> settings) {
  for (const auto& [name, usual] : settings) {
    if (const T stated = checkpoint.config<T>(name).value_or(usual); stated != usual) {
      throw Error(ErrorCode::unsupported, "config.json has {} '{}', and only '{}' is supported", name, stated, usual);
    }
  }
}

/// Throws unless an mmproj file is of this type. `input` is what that type encodes.
inline void require_projector(const Checkpoint& checkpoint, std::string_view wanted, std::string_view input) {
  const auto type = checkpoint.metadata.find<std::string>("clip.projector_type");
  if (!type) throw Error(ErrorCode::bad_model, "this is not an encoder: it has no key 'clip.projector_type'");
  if (type != wanted) {
    throw Error(ErrorCode::unsupported, "the projector type is '{}', and {} need '{}'", *type, input, wanted);
  }
}

}  // namespace tfx::detail
