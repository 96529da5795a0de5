// Downloads from a Hugging Face hub. The cache holds OWNER/REPO/FILE, and in OWNER/REPO/.tfx the unfinished downloads
// and one manifest per selector. A manifest is written last, so its presence means that the network is not needed.

#include "cli/hub.hpp"

#include <sys/file.h>
#include <unistd.h>

#include <nlohmann/json.hpp>
#include <tfx/io/atomic_file.hpp>
#include <thread>

#include "cli/files.hpp"
#include "cli/http.hpp"
#include "cli/hub_files.hpp"

namespace cli {
namespace {

namespace fs = std::filesystem;
using tfx::Error;
using tfx::ErrorCode;

fs::path cache_folder() {
  if (const auto folder = environment("TFX_CACHE")) return *folder;
  if (const auto folder = environment("XDG_CACHE_HOME")) return fs::path(*folder) / "tfx";
  if (const auto home = environment("HOME")) return fs::path(*home) / ".cache" / "tfx";
  throw Error(ErrorCode::io, "there is no place for downloads: set TFX_CACHE");
}

bool stays_inside(const fs::path& path) {
  return path.is_relative() && std::ranges::none_of(path, [](const fs::path& part) {
           return part.empty() || part.string().starts_with('.');
         });
}

bool has_size(const fs::path& path, size_t size) {
  std::error_code missing;
  return fs::file_size(path, missing) == size;
}

/// A file name for any text.
std::string flat_name(const std::string& text) {
  std::string name = escape_path(text);
  std::ranges::replace(name, '/', '+');
  return name;
}

/// Redraws one line on a terminal. In a log it prints a line every few seconds.
class Progress {
 public:
  explicit Progress(const HubFile& file) : file_(&file) {}

  void show(size_t done) {
    const bool finished = done == file_->size;
    if (!finished && clock_.seconds() < next_) return;
    next_ = clock_.seconds() + (terminal_ ? 0.1 : 5);
    fmt::print(stderr, "{}downloading {}: {}% of {}{}", terminal_ ? "\r" : "", file_->path,
               finished ? 100 : 100 * done / file_->size, format_bytes(file_->size),
               terminal_ && !finished ? "" : "\n");
  }

 private:
  const HubFile* file_;
  bool terminal_ = ::isatty(STDERR_FILENO) != 0;
  Stopwatch clock_;
  double next_ = 0;
};

class Repository {
 public:
  explicit Repository(std::string name)
      : name_(std::move(name)), folder_(cache_folder() / name_), private_(folder_ / ".tfx") {
    while (endpoint_.ends_with('/')) endpoint_.pop_back();
  }

  fs::path fetch(const std::string& selector) const {
    const fs::path manifest = private_ / fmt::format("manifest-{}.json", flat_name(selector));
    HubFiles files = read_manifest(manifest);
    if (files.empty()) {
      files = select_files(list(), selector);
      fs::create_directories(private_);
      const File lock = open_file(private_ / "lock", "a");  // Another process may be downloading the same files.
      ::flock(::fileno(lock.get()), LOCK_EX);
      nlohmann::json sizes;
      for (const HubFile& file : files) {
        if (!has_size(folder_ / file.path, file.size)) download(file);
        sizes[file.path] = file.size;
      }
      tfx::AtomicFile out(manifest);
      out.write(sizes.dump());
      out.commit();
    }
    return files[0].path.ends_with(".gguf") ? folder_ / files[0].path : folder_;
  }

 private:
  /// Nothing, unless every file that it lists is whole.
  HubFiles read_manifest(const fs::path& manifest) const {
    if (!fs::exists(manifest)) return {};
    const auto sizes = nlohmann::json::parse(read_bytes(manifest), nullptr, false);
    HubFiles files;
    for (const auto& [path, size] : sizes.items()) {
      if (!size.is_number_unsigned() || !has_size(folder_ / path, size.get<size_t>())) return {};
      files.push_back({path});
    }
    return files;
  }

  static Error failure(const Response& response, const std::string& url) {
    if (!response.failure.empty()) return {ErrorCode::io, "cannot fetch {}: {}", url, response.failure};
    const bool refused = response.status == 401 || response.status == 403;
    return {ErrorCode::io, "cannot fetch {}: HTTP {}{}", url, response.status,
            refused                  ? "; check the name, and for a gated or private model set HF_TOKEN"
            : response.status == 404 ? "; it does not exist"
                                     : ""};
  }

  HubFiles list() const {
    constexpr size_t max_pages = 100, max_page_bytes = size_t{64} << 20;
    HubFiles files;
    std::string url = fmt::format("{}/api/models/{}/tree/main?recursive=true", endpoint_, escape_path(name_));
    // The token goes to the endpoint only, wherever a link may point.
    for (size_t page = 0; page < max_pages && url.starts_with(endpoint_ + '/'); ++page) {
      std::string body;
      const Response response = get({url, token_}, [&](std::string_view bytes, size_t /*offset*/) {
        body += bytes;
        if (body.size() > max_page_bytes) throw Error(ErrorCode::io, "the list of files is too long");
      });
      if (response.status != 200 || !response.failure.empty()) throw failure(response, url);
      const auto entries = nlohmann::json::parse(body, nullptr, false);
      if (!entries.is_array()) throw Error(ErrorCode::io, "{} did not answer with a list of files", url);
      for (const nlohmann::json& entry : entries) {
        const HubFile file{entry.value("path", ""), entry.value("size", size_t{0}), entry.value("oid", "")};
        if (entry.value("type", "") == "file" && stays_inside(file.path)) files.push_back(file);
      }
      const size_t end = response.link.find(">; rel=\"next\""), begin = response.link.rfind('<', end) + 1;
      url = end == std::string::npos ? "" : response.link.substr(begin, end - begin);
    }
    return files;
  }

  void download(const HubFile& file) const {
    constexpr int attempts = 4;
    const std::string url = fmt::format("{}/{}/resolve/main/{}", endpoint_, escape_path(name_), escape_path(file.path));
    // The id in the name keeps a changed file from resuming the old one's bytes.
    const fs::path partial = private_ / flat_name(fmt::format("{}.{:.12}.part", file.path, file.id));
    const File out = open_file(partial, "ab");
    size_t held = fs::file_size(partial);
    const auto start_over = [&] {
      if (std::fflush(out.get()) != 0 || ::ftruncate(::fileno(out.get()), 0) != 0) fail_on(partial, "write");
      held = 0;
    };
    if (held > file.size) start_over();

    Progress progress(file);
    for (int failures = 0; held < file.size;) {
      const size_t before = held;
      const Response response = get({url, token_, held}, [&](std::string_view bytes, size_t offset) {
        if (offset != held) start_over();
        if (held + bytes.size() > file.size) {
          start_over();
          throw Error(ErrorCode::io, "{} is larger than the {} bytes that were listed", file.path, file.size);
        }
        if (std::fwrite(bytes.data(), 1, bytes.size(), out.get()) != bytes.size()) fail_on(partial, "write");
        progress.show(held += bytes.size());
      });
      if (held == file.size) break;
      const bool served = response.status == 200 || response.status == 206;
      if (served && response.failure.empty()) {
        throw Error(ErrorCode::io, "{} has {} bytes, but {} were listed", file.path, held, file.size);
      }
      if (held <= before) ++failures;
      if (failures == attempts || (response.status >= 400 && response.status < 500 && response.status != 429)) {
        throw failure(response, url);
      }
      std::this_thread::sleep_for(std::chrono::milliseconds(500) * failures);
    }
    if (std::fflush(out.get()) != 0 || ::fsync(::fileno(out.get())) != 0) fail_on(partial, "write");
    fs::create_directories((folder_ / file.path).parent_path());
    fs::rename(partial, folder_ / file.path);
  }

  std::string name_;
  fs::path folder_, private_;
  std::string endpoint_ = environment("HF_ENDPOINT").value_or("https://huggingface.co");
  std::string token_ = environment("HF_TOKEN").value_or("");
};

}  // namespace

fs::path locate(const std::string& name) {
  if (!name.starts_with("hf:")) return name;
  const size_t colon = std::min(name.find(':', 3), name.size());
  const std::string repository = name.substr(3, colon - 3);
  if (std::ranges::count(repository, '/') != 1 || !stays_inside(repository)) {
    throw Error(ErrorCode::invalid_argument, "'{}' is not of the form hf:OWNER/REPO[:FILE or QUANT]", name);
  }
  try {
    return Repository(repository).fetch(name.substr(std::min(colon + 1, name.size())));
  } catch (const std::exception& error) {
    throw Error(ErrorCode::io, "{}: {}", name, error.what());
  }
}

}  // namespace cli
