// `models`: what the caches of downloads hold.

#include "cli/commands.hpp"
#include "cli/hub/cache.hpp"
#include "cli/hub/plain_cache.hpp"

namespace cli {
namespace hub {
namespace {

std::vector<fs::path> folders_in(const fs::path& folder) {
  std::vector<fs::path> all;
  std::error_code none;
  for (const auto& item : fs::directory_iterator(folder, none)) {
    if (item.is_directory(none)) all.push_back(item.path());
  }
  std::ranges::sort(all);
  return all;
}

/// Links count for nothing, so each file counts once.
size_t bytes_in(const fs::path& folder) {
  size_t bytes = 0;
  std::error_code none;
  for (const auto& item : fs::recursive_directory_iterator(folder, none)) {
    if (!item.is_symlink(none) && item.is_regular_file(none)) bytes += item.file_size();
  }
  return bytes;
}

/// The files of one repository in one cache.
struct Holding {
  std::string repository;
  fs::path folder;
  bool is_plain;  ///< It is in the cache of tfx 0.1, which has no revisions.

  /// Returns the folders that hold the repository's files under their own names.
  std::vector<fs::path> snapshots() const { return is_plain ? std::vector{folder} : folders_in(folder / "snapshots"); }
};

std::vector<Holding> holdings() {
  constexpr std::string_view prefix = "models--";
  std::vector<Holding> all;
  for (const fs::path& folder : folders_in(cache_folder())) {
    std::string name = folder.filename();
    if (!name.starts_with(prefix)) continue;
    name.erase(0, prefix.size());
    if (const size_t slash = name.find("--"); slash != std::string::npos) name.replace(slash, 2, "/");
    all.push_back({name, folder, false});
  }
  for (const fs::path& owner : folders_in(plain_cache_folder().value_or(fs::path()))) {
    for (const fs::path& folder : folders_in(owner)) {
      if (fs::exists(folder / ".tfx")) all.push_back({owner.filename() / folder.filename(), folder, true});
    }
  }
  return all;
}

/// Removes these files of a snapshot, and the contents to which no other file then links.
void remove_files(const Holding& holding, const fs::path& snapshot, const Entries& files) {
  std::set<fs::path> blobs;
  for (const Entry& file : files) {
    const fs::path path = snapshot / file.path;
    if (fs::is_symlink(path)) blobs.insert(fs::weakly_canonical(path));
    fs::remove(path);
  }
  for (const fs::path& other : holding.snapshots()) {
    for (const Entry& file : files_in(other)) blobs.erase(fs::weakly_canonical(other / file.path));
  }
  for (const fs::path& blob : blobs) {
    if (blob.parent_path() == fs::weakly_canonical(holding.folder / "blobs")) fs::remove(blob);
  }
}

/// Returns whether the holding had any of it.
bool remove_from(const Holding& holding, const Name& name) {
  if (name.revision.empty() && name.selector.empty()) return fs::remove_all(holding.folder) > 0;
  const Cache cache(name.repository);
  const std::string commit = name.revision.empty() ? "" : cache.commit_of(name.revision);
  bool found = false;
  for (const fs::path& snapshot : holding.snapshots()) {
    if (!name.revision.empty() && (holding.is_plain || snapshot.filename() != commit)) continue;
    const Entries files = name.selector.empty() ? files_in(snapshot) : select_files(files_in(snapshot), name.selector);
    remove_files(holding, snapshot, files);
    if (name.selector.empty()) cache.forget(commit);
    found = found || !files.empty();
  }
  return found;
}

}  // namespace
}  // namespace hub

std::vector<std::string> downloaded_models() {
  std::vector<std::string> names;
  for (const hub::Holding& holding : hub::holdings()) names.push_back("hf:" + holding.repository);
  return names;
}

void list_models() {
  const std::vector<hub::Holding> all = hub::holdings();
  if (all.empty()) fmt::print(stderr, "[there are no models in {}]\n", hub::cache_folder().string());
  for (const hub::Holding& holding : all) {
    emit(fmt::format("{:>9}  hf:{}\n", format_bytes(hub::bytes_in(holding.folder)), holding.repository));
    const std::vector<std::filesystem::path> snapshots = holding.snapshots();
    for (const std::filesystem::path& snapshot : snapshots) {
      const std::string revision = snapshots.size() > 1 ? '@' + snapshot.filename().string() : "";
      if (!revision.empty()) emit(fmt::format("{:>9}    {}\n", "", revision));
      for (const hub::Entry& file : hub::files_in(snapshot)) {
        if (file.path.ends_with(".gguf")) emit(fmt::format("{:>9}    :{}\n", format_bytes(file.size), file.path));
      }
    }
  }
}

void remove_models(const std::vector<std::string>& names) {
  for (const std::string& given : names) {
    const hub::Name name(std::string_view(given).substr(given.starts_with("hf:") ? 3 : 0));
    std::optional<size_t> freed;
    for (const hub::Holding& holding : hub::holdings()) {
      if (holding.repository != name.repository) continue;
      const size_t before = hub::bytes_in(holding.folder);
      if (hub::remove_from(holding, name)) freed = freed.value_or(0) + before - hub::bytes_in(holding.folder);
    }
    if (!freed) throw tfx::Error(tfx::ErrorCode::io, "{} is not among the downloads, which `models` lists", given);
    fmt::print(stderr, "[removed {}, which frees {}]\n", given, format_bytes(*freed));
  }
}

}  // namespace cli
