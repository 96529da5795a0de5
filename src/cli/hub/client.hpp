#pragma once

// The requests that a hub answers.

#include <nlohmann/json.hpp>
#include <thread>

#include "cli/hub/settings.hpp"

namespace cli::hub {

/// Decides whether a request that failed is made again, and waits until then.
class Retries {
 public:
  /// Throws unless another try makes sense.
  void after(const Response& response, const std::string& url) {
    constexpr int most_failures = 5;
    constexpr std::chrono::seconds longest_wait{600};  // The hub's quotas are renewed every five minutes.
    const long status = response.status;
    const bool final = status >= 400 && status < 500 && status != 408 && status != 429;
    if (final || ++failures_ == most_failures || response.retry_after > longest_wait) throw failure(response, url);
    if (response.retry_after.count() == 0) {
      std::this_thread::sleep_for(std::chrono::milliseconds(500) * (failures_ - 1));
      return;
    }
    fmt::print(stderr, "[waiting {} s, as the hub asks]\n", response.retry_after.count());
    std::this_thread::sleep_for(response.retry_after);
  }

  static Error failure(const Response& response, const std::string& url) {
    if (!response.failure.empty()) return {ErrorCode::io, "cannot fetch {}: {}", url, response.failure};
    std::string advice;
    if (response.status == 401 || response.status == 403) advice = fmt::format("; check the name, and {}", log_in);
    if (response.status == 404) advice = "; it does not exist";
    if (response.retry_after.count() > 0) advice = fmt::format("; try again in {} s", response.retry_after.count());
    return {ErrorCode::io, "cannot fetch {}: HTTP {}{}", url, response.status, advice};
  }

  static constexpr std::string_view log_in = "for a gated or private model set HF_TOKEN or run 'hf auth login'";

 private:
  int failures_ = 0;
};

class Client {
 public:
  explicit Client(const std::string& repository) : repository_(escape_path(repository)) {}

  /// The commit that a branch or tag points at now.
  std::string resolve(const std::string& revision) const {
    const std::string url =
        fmt::format("{}/api/models/{}/revision/{}", endpoint_, repository_, escape_segment(revision));
    const nlohmann::json info = get_json(url).first;
    const auto commit = info.find("sha");
    if (commit == info.end() || !commit->is_string() || !is_commit(commit->get<std::string>())) {
      throw Error(ErrorCode::io, "{} did not answer with a commit", url);
    }
    return commit->get<std::string>();
  }

  /// All files, but for those whose names would lead out of the cache.
  Entries list(const std::string& commit) const {
    constexpr size_t most_pages = 1000;
    Entries files;
    std::string url = fmt::format("{}/api/models/{}/tree/{}?recursive=true", endpoint_, repository_, commit);
    for (size_t pages = 0; !url.empty(); ++pages) {
      if (pages == most_pages) throw Error(ErrorCode::io, "the list of files has more than {} pages", most_pages);
      const auto [page, next] = get_json(url);
      if (!add_entries(page, files)) throw Error(ErrorCode::io, "{} did not answer with a list of files", url);
      url = next;
    }
    return files;
  }

  std::string url_of(const std::string& commit, const Entry& file) const {
    return fmt::format("{}/{}/resolve/{}/{}", endpoint_, repository_, commit, escape_path(file.path));
  }

  /// The token goes to the endpoint only, wherever a link may point.
  Response get(Request request, const Receiver& receive) const {
    if (const char* variable = offline_variable()) {
      throw Error(ErrorCode::io, "it is not in {}, and {} forbids a download", cache_folder().string(), variable);
    }
    if (request.url.starts_with(endpoint_ + '/')) request.bearer_token = token();
    return cli::get(request, receive);
  }

 private:
  /// The answer, and the address of its next page.
  std::pair<nlohmann::json, std::string> get_json(const std::string& url) const {
    constexpr size_t most_bytes = size_t{64} << 20;
    for (Retries retries;;) {
      std::string body;
      const Response response = get({url}, [&](std::string_view bytes, size_t /*offset*/) {
        body += bytes;
        if (body.size() > most_bytes) throw Error(ErrorCode::io, "the answer of {} is too long", url);
      });
      if (response.succeeded()) return {nlohmann::json::parse(body, nullptr, false), response.next_page};
      // Without a network, the cache should get its turn at once.
      if (response.status == 0) throw Retries::failure(response, url);
      retries.after(response, url);
    }
  }

  static bool add_entries(const nlohmann::json& page, Entries& files) try {
    if (!page.is_array()) return false;
    for (const nlohmann::json& item : page) {
      if (item.value("type", "") != "file") continue;
      Entry file{item.at("path").get<std::string>(), item.at("size").get<size_t>(), item.value("oid", "")};
      if (item.contains("lfs") && !item["lfs"].is_null()) file.lfs_sha256 = item["lfs"].at("oid").get<std::string>();
      if (item.contains("xetHash") && item["xetHash"].is_string()) file.xet_hash = item["xetHash"].get<std::string>();
      if (stays_inside(file.path)) files.push_back(std::move(file));
    }
    return true;
  } catch (const nlohmann::json::exception&) {
    return false;
  }

  std::string repository_, endpoint_ = endpoint();
};

}  // namespace cli::hub
