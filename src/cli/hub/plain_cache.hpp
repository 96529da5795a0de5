#pragma once

// The cache of tfx 0.1, to which nothing is added. It holds OWNER/REPO/FILE, and in OWNER/REPO/.tfx one manifest
// for each selector whose download was finished.

#include <nlohmann/json.hpp>

#include "cli/files.hpp"
#include "cli/hub/settings.hpp"

namespace cli::hub {

inline std::optional<fs::path> plain_cache_folder() {
  return environment("TFX_CACHE") ? path_from("TFX_CACHE") : user_cache("tfx");
}

inline std::optional<fs::path> find_in_plain_cache(const Name& name) {
  std::string selector = escape_path(name.selector);
  std::ranges::replace(selector, '/', '+');
  const std::optional<fs::path> cache = plain_cache_folder();
  if (!cache) return std::nullopt;
  const fs::path folder = *cache / name.repository;
  const fs::path manifest = folder / ".tfx" / fmt::format("manifest-{}.json", selector);
  if (std::error_code ignored; !fs::exists(manifest, ignored)) return std::nullopt;

  const auto sizes = nlohmann::json::parse(read_bytes(manifest), nullptr, false);
  Entries files;
  for (const auto& [path, size] : sizes.items()) {
    if (!size.is_number_unsigned() || !stays_inside(path)) return std::nullopt;
    files.push_back({path, size.get<size_t>()});
  }
  return model_in(folder, select_files(files, name.selector));
}

}  // namespace cli::hub
