#pragma once

#include <filesystem>

namespace tfx::detail {

/// Returns `folder / name`. libstdc++'s operator frees memory twice if an allocation fails and the folder ends in a
/// slash.
inline std::filesystem::path inside(const std::filesystem::path& folder, const std::filesystem::path& name) {
  if (folder.empty() || name.is_absolute()) return name;
  return folder.native() + (folder.native().ends_with('/') ? "" : "/") + name.native();
}

}  // namespace tfx::detail
