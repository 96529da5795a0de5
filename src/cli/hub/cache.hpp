#pragma once

// One repository in the Hugging Face cache, which other programs read and write too:
//
//   models--OWNER--REPO/blobs/HASH              the contents of a file
//                       snapshots/COMMIT/PATH   a link to them
//                       trees/COMMIT.json       the commit's list of files
//                       refs/REVISION           the commit of a branch or tag
//   .locks/models--OWNER--REPO/HASH.lock

#include <sys/file.h>
#include <unistd.h>

#include <nlohmann/json.hpp>
#include <tfx/io/atomic_file.hpp>

#include "cli/files.hpp"
#include "cli/hub/settings.hpp"

namespace cli::hub {

/// Returns the files below a folder in the order of their paths, without their hashes.
inline Entries files_in(const fs::path& folder) {
  Entries files;
  std::error_code ignored;
  for (const auto& item : fs::recursive_directory_iterator(folder, ignored)) {
    if (item.is_regular_file(ignored)) files.push_back({item.path().lexically_relative(folder), item.file_size()});
  }
  std::ranges::sort(files, {}, &Entry::path);
  return files;
}

class Cache {
 public:
  explicit Cache(std::string repository)
      : folder_(cache_folder() / ("models--" + repository.replace(repository.find('/'), 1, "--"))) {}

  fs::path blob(const Entry& file) const { return folder_ / "blobs" / file.etag(); }
  fs::path snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }

  /// Empty if the revision is not known.
  std::string commit_of(const std::string& revision) const {
    const std::string commit = is_commit(revision) ? revision : read(folder_ / "refs" / revision).substr(0, 40);
    return is_commit(commit) ? commit : "";
  }

  void set_ref(const std::string& revision, const std::string& commit) const {
    if (commit_of(revision) != commit) write(folder_ / "refs" / revision, commit);
  }

  std::vector<std::string> commits() const {
    std::vector<std::string> all;
    std::error_code none;
    for (const auto& folder : fs::directory_iterator(folder_ / "snapshots", none))
      all.push_back(folder.path().filename());
    return all;
  }

  /// Nothing, if the list is damaged or the program that fetched the commit kept none.
  std::optional<Entries> tree(const std::string& commit) const try {
    const auto json = nlohmann::json::parse(read(tree_file(commit)));
    if (json.at("format_version") != tree_format) return std::nullopt;
    Entries files;
    for (const auto& [path, item] : json.at("files").items()) {
      if (!stays_inside(path)) continue;
      files.push_back({path, item.at("size").get<size_t>(), item.at("blob_id").get<std::string>(),
                       item.value("lfs_sha256", ""), item.value("xet_hash", "")});
    }
    return files;
  } catch (const nlohmann::json::exception&) {
    return std::nullopt;
  }

  void set_tree(const std::string& commit, const Entries& files) const {
    nlohmann::json items;
    for (const Entry& file : files) {
      nlohmann::json& item = items[file.path] = {{"size", file.size}, {"blob_id", file.git_sha1}};
      if (file.in_lfs()) item.update({{"lfs_sha256", file.lfs_sha256}, {"lfs_size", file.size}});
      if (!file.xet_hash.empty()) item["xet_hash"] = file.xet_hash;
    }
    write(tree_file(commit), nlohmann::json{{"format_version", tree_format}, {"files", items}}.dump(1));
  }

  /// Removes what is left of a commit once its files are gone, and the revisions that point to it.
  void forget(const std::string& commit) const {
    fs::remove_all(snapshot(commit));
    fs::remove(tree_file(commit));
    for (const Entry& ref : files_in(folder_ / "refs")) {
      if (commit_of(ref.path) == commit) fs::remove(folder_ / "refs" / ref.path);
    }
  }

  /// Until the result is closed, no other program fetches this blob. Where locks do not work, the hash still guards it.
  File lock(const Entry& file) const {
    const fs::path path = folder_.parent_path() / ".locks" / folder_.filename() / (file.etag() + ".lock");
    fs::create_directories(path.parent_path());
    fs::create_directories(blob(file).parent_path());
    // In a cache that users share, the lock may be another's, and reading it is enough.
    File held = open_file(path, fs::exists(path) && ::access(path.c_str(), W_OK) != 0 ? "re" : "ae");
    if (::flock(::fileno(held.get()), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
      fmt::print(stderr, "[waiting for another download of {}]\n", file.path);
      ::flock(::fileno(held.get()), LOCK_EX);
    }
    return held;
  }

  /// Enters a blob in a snapshot. The link is relative, so that the cache can be moved.
  void link(const std::string& commit, const Entry& file) const {
    const fs::path path = snapshot(commit) / file.path;
    const File turn = lock(file);
    std::error_code failure;
    if (!fs::exists(blob(file)) || fs::equivalent(path, blob(file), failure)) return;
    fs::create_directories(path.parent_path());
    fs::remove(path);
    fs::create_symlink(blob(file).lexically_relative(path.parent_path()), path, failure);
    if (!failure) return;
    // This file system has no links. Large files move, and small ones stay for other names with the same contents.
    file.in_lfs() ? fs::rename(blob(file), path) : fs::copy(blob(file), path);
  }

 private:
  static constexpr int tree_format = 1;

  fs::path tree_file(const std::string& commit) const { return folder_ / "trees" / (commit + ".json"); }

  static std::string read(const fs::path& path) { return fs::is_regular_file(path) ? read_bytes(path) : ""; }

  static void write(const fs::path& path, const std::string& text) {
    fs::create_directories(path.parent_path());
    tfx::AtomicFile out(path);
    out.write(text);
    out.commit();
  }

  fs::path folder_;
};

}  // namespace cli::hub
