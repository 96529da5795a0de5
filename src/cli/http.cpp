#include "cli/http.hpp"

#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <exception>
#include <memory>
#include <tfx/core/error.hpp>

namespace cli {
namespace {

struct Transfer {
  CURL* handle;
  const Receiver* receive;
  size_t first_byte;
  size_t received = 0;
  std::exception_ptr exception{};

  long status() const {
    long code = 0;
    curl_easy_getinfo(handle, CURLINFO_RESPONSE_CODE, &code);
    return code;
  }

  static size_t write(char* data, size_t /*one*/, size_t size, void* self) {
    auto& transfer = *static_cast<Transfer*>(self);
    try {
      // A server that ignores the range answers 200 and starts over.
      const long code = transfer.status();
      if (code == 200 || code == 206) {
        (*transfer.receive)({data, size}, (code == 206 ? transfer.first_byte : 0) + transfer.received);
      }
      transfer.received += size;
      return size;
    } catch (...) {
      transfer.exception = std::current_exception();
      return 0;
    }
  }
};

/// libcurl reads the proxy variables itself, but not these.
void trust_certificates(CURL* handle) {
  // An installed program may carry a libcurl whose own certificates stayed where it was built.
  char* built_in = nullptr;
  curl_easy_getinfo(handle, CURLINFO_CAINFO, &built_in);
  if (std::error_code ignored; built_in != nullptr && !std::filesystem::exists(built_in, ignored)) {
    for (const char* bundle : {"/etc/ssl/cert.pem", "/etc/ssl/ca-bundle.pem", "/etc/pki/tls/certs/ca-bundle.crt",
                               "/etc/ssl/certs/ca-certificates.crt"}) {
      if (std::filesystem::exists(bundle, ignored)) curl_easy_setopt(handle, CURLOPT_CAINFO, bundle);
    }
  }
  for (const char* name : {"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"}) {  // The last that is set wins.
    if (const auto bundle = environment(name)) curl_easy_setopt(handle, CURLOPT_CAINFO, bundle->c_str());
  }
  if (const auto folder = environment("SSL_CERT_DIR")) curl_easy_setopt(handle, CURLOPT_CAPATH, folder->c_str());
}

/// Of the last response, without its blanks.
std::string header(CURL* handle, const char* name) {
  std::string all;
  curl_header* line = nullptr;
  for (size_t i = 0; curl_easy_header(handle, name, i, CURLH_HEADER, -1, &line) == CURLHE_OK; ++i) {
    all.append(line->value).append(",");
  }
  std::erase(all, ' ');
  return all;
}

std::string next_page(CURL* handle) {
  const std::string links = header(handle, "Link");
  const size_t end = std::min(links.find(">;rel=\"next\""), links.find(">;rel=next"));
  if (end == std::string::npos) return {};
  const size_t begin = links.rfind('<', end) + 1;
  return links.substr(begin, end - begin);
}

std::chrono::seconds retry_after(CURL* handle) {
  curl_off_t told = 0, renewal = 0;
  curl_easy_getinfo(handle, CURLINFO_RETRY_AFTER, &told);
  // RateLimit gives the requests that remain of a quota, and the seconds until it is renewed.
  constexpr std::string_view spent = ";r=0;t=";
  const std::string quotas = header(handle, "RateLimit");
  if (const size_t at = quotas.find(spent); at != std::string::npos) {
    std::from_chars(quotas.data() + at + spent.size(), quotas.data() + quotas.size(), renewal);
  }
  return std::chrono::seconds(std::max({told, renewal, curl_off_t{0}}));
}

std::string escape(std::string_view text, std::string_view kept) {
  std::string escaped;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    escaped += std::isalnum(byte) != 0 || kept.find(c) != std::string_view::npos ? std::string(1, c)
                                                                                 : fmt::format("%{:02X}", byte);
  }
  return escaped;
}

}  // namespace

std::optional<std::string> environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? std::optional<std::string>(value) : std::nullopt;
}

Response get(const Request& request, const Receiver& receive) {
  const std::unique_ptr<CURL, void (*)(CURL*)> owner(curl_easy_init(), curl_easy_cleanup);
  CURL* handle = owner.get();
  if (handle == nullptr) throw tfx::Error(tfx::ErrorCode::io, "cannot start libcurl");
  Transfer transfer{handle, &receive, request.first_byte};
  std::array<char, CURL_ERROR_SIZE> message{};
  curl_easy_setopt(handle, CURLOPT_URL, request.url.c_str());
  curl_easy_setopt(handle, CURLOPT_PROTOCOLS_STR, "http,https");
  curl_easy_setopt(handle, CURLOPT_REDIR_PROTOCOLS_STR, request.url.starts_with("https:") ? "https" : "http,https");
  curl_easy_setopt(handle, CURLOPT_FOLLOWLOCATION, 1L);
  curl_easy_setopt(handle, CURLOPT_MAXREDIRS, 10L);
  curl_easy_setopt(handle, CURLOPT_USERAGENT, fmt::format("tfx/{}", tfx::version).c_str());
  curl_easy_setopt(handle, CURLOPT_CONNECTTIMEOUT, 30L);
  curl_easy_setopt(handle, CURLOPT_LOW_SPEED_LIMIT, 1L);  // bytes/s
  curl_easy_setopt(handle, CURLOPT_LOW_SPEED_TIME, 120L);
  curl_easy_setopt(handle, CURLOPT_ERRORBUFFER, message.data());
  curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, &Transfer::write);
  curl_easy_setopt(handle, CURLOPT_WRITEDATA, &transfer);
  trust_certificates(handle);
  if (request.first_byte > 0 || request.last_byte) {
    const std::string last = request.last_byte ? std::to_string(*request.last_byte) : "";
    curl_easy_setopt(handle, CURLOPT_RANGE, fmt::format("{}-{}", request.first_byte, last).c_str());
  }
  if (!request.bearer_token.empty()) {
    curl_easy_setopt(handle, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(handle, CURLOPT_XOAUTH2_BEARER, request.bearer_token.c_str());
  }

  const CURLcode result = curl_easy_perform(handle);
  if (transfer.exception) std::rethrow_exception(transfer.exception);
  Response response{transfer.status(), "", next_page(handle), retry_after(handle)};
  if (result != CURLE_OK) response.failure = message[0] != '\0' ? message.data() : curl_easy_strerror(result);
  return response;
}

std::string escape_path(std::string_view path) { return escape(path, "-._~/"); }
std::string escape_segment(std::string_view segment) { return escape(segment, "-._~"); }

}  // namespace cli
