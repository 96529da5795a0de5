#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <string>

namespace cli {

/// A variable of the environment, unless it is unset or empty.
std::optional<std::string> environment(const char* name);

struct Request {
  std::string url;
  std::string bearer_token{};  ///< never follows a redirect to another host
  size_t first_byte = 0;
  std::optional<size_t> last_byte{};
};

struct Response {
  long status = 0;                   ///< 0 if the server was not reached
  std::string failure;               ///< why the transfer broke off, if it did
  std::string next_page;             ///< from the Link header
  std::chrono::seconds retry_after;  ///< as Retry-After or RateLimit says; 0 if neither does

  bool succeeded() const { return (status == 200 || status == 206) && failure.empty(); }
};

/// Receives a part of a successful response's body, and the offset of that part in the whole resource.
using Receiver = std::function<void(std::string_view bytes, size_t offset)>;

/// Follows redirects, and honours the usual proxy and CA bundle variables.
Response get(const Request& request, const Receiver& receive);

/// Percent-encodes all but unreserved characters and slashes.
std::string escape_path(std::string_view path);
/// Encodes slashes too.
std::string escape_segment(std::string_view segment);

}  // namespace cli
