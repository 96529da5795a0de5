// Finds a model of a Hugging Face hub in the cache, or downloads one commit of it.

#include "cli/hub.hpp"

#include <map>
#include <mutex>

#include "cli/hub/cache.hpp"
#include "cli/hub/download.hpp"
#include "cli/hub/plain_cache.hpp"

namespace cli {
namespace hub {
namespace {

class Search {
 public:
  /// `commit` is that of the revision, or empty until it is known.
  Search(const Name& name, std::string& commit, const KeyCheck& check)
      : name_(&name), commit_(&commit), check_(&check), cache_(name.repository), client_(name.repository) {}

  fs::path run() {
    // A model that is there is not replaced unasked. Naming a branch or a tag asks where it points now.
    if (name_->revision.empty()) {
      if (const auto path = take(known_commit(), false)) return *path;
      if (const auto path = find_in_plain_cache(*name_)) return *path;
    }
    if (is_commit(name_->revision)) *commit_ = name_->revision;

    std::string commit = *commit_;
    Entries tree;
    try {
      if (commit.empty()) commit = client_.resolve(name_->ref());
      if (const auto path = take(commit, false)) return publish(*path);
      tree = client_.list(commit);
    } catch (const Error& error) {
      return without_hub(error);
    }
    *commit_ = commit;
    return publish(fetch(tree));
  }

 private:
  std::string known_commit() const { return commit_->empty() ? cache_.commit_of(name_->ref()) : *commit_; }

  /// The model, if the cache has all of it at this commit. Only a list of the commit's files can tell; `trusting` takes
  /// a snapshot that has none at its face.
  std::optional<fs::path> find(const std::string& commit, bool trusting) const {
    if (commit.empty()) return std::nullopt;
    std::optional<Entries> tree = cache_.tree(commit);
    if (!tree && trusting) tree = files_in(cache_.snapshot(commit));
    return tree ? model_in(cache_.snapshot(commit), select_files(*tree, name_->selector)) : std::nullopt;
  }

  std::optional<fs::path> take(const std::string& commit, bool trusting) {
    std::optional<fs::path> path = find(commit, trusting);
    if (path) *commit_ = commit;
    return path;
  }

  fs::path without_hub(const Error& error) {
    if (const auto path = take(known_commit(), true)) {
      if (offline_variable() == nullptr)
        fmt::print(stderr, "[using the cached commit {}: {}]\n", *commit_, error.what());
      return *path;
    }
    std::vector<std::string> others = cache_.commits();
    std::erase_if(others, [&](const std::string& commit) { return !find(commit, true); });
    if (others.empty()) throw Error(error);
    throw Error(error.code(), "{}; the cache has it at @{}", error.what(), fmt::join(others, " and @"));
  }

  fs::path fetch(const Entries& tree) const {
    const Entries files = select_files(tree, name_->selector);
    if (files.empty()) refuse_selector(tree, name_->selector);
    for (const Entry& file : files) {
      // The hub blanks out the hashes of a gated model for those who may not read it.
      if (!file.has_hash()) throw Error(ErrorCode::io, "no hash is listed for {}; {}", file.path, Retries::log_in);
    }
    const fs::path snapshot = cache_.snapshot(*commit_);
    Entries in_order = files;
    std::ranges::stable_partition(in_order, [](const Entry& file) { return file.path == "config.json"; });
    check_later_parts(in_order);
    for (const Entry& file : in_order) {
      const File turn = cache_.lock(file);
      const fs::path blob = cache_.blob(file);
      // Where there are no links, a snapshot holds the contents itself.
      if (is_intact(fs::exists(blob) ? blob : snapshot / file.path, file)) continue;
      Download(file, blob, *check_).run(client_, client_.url_of(*commit_, file));
    }
    // Only now can a reader find any of it.
    for (const Entry& file : files) cache_.link(*commit_, file);
    cache_.set_tree(*commit_, tree);
    if (const auto path = model_in(snapshot, files)) return *path;
    throw Error(ErrorCode::io, "{} changed during the download", snapshot.string());
  }

  /// Each file is checked as its download begins, which is too late for one that comes after many weights.
  void check_later_parts(const Entries& files) const {
    constexpr size_t little = size_t{16} << 20;
    for (size_t before = 0; const Entry& file : files) {
      if (before > little && file.size > 0 && file.path.ends_with(".gguf") && !fs::exists(cache_.blob(file))) {
        HeaderCheck(file, *check_).run(client_, client_.url_of(*commit_, file));
      }
      before += file.size;
    }
  }

  fs::path publish(const fs::path& path) const {
    cache_.set_ref(name_->ref(), *commit_);
    return path;
  }

  const Name* name_;
  std::string* commit_;
  const KeyCheck* check_;
  Cache cache_;
  Client client_;
};

}  // namespace
}  // namespace hub

std::filesystem::path locate(const std::string& name, const KeyCheck& check) {
  if (!name.starts_with("hf:")) return name;
  // A revision is resolved once in a run, so that an encoder that is opened hours later still belongs to its model.
  static std::mutex mutex;
  static std::map<std::pair<std::string, std::string>, std::string> commits;
  const std::scoped_lock turn(mutex);
  try {
    const hub::Name parts(name.substr(3));
    return hub::Search(parts, commits[{parts.repository, parts.ref()}], check).run();
  } catch (const std::exception& error) {
    throw tfx::Error(tfx::ErrorCode::io, "{}: {}", name, error.what());
  }
}

}  // namespace cli
