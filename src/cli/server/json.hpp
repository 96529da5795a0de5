#pragma once

// A request's JSON, and errors in OpenAI's shape.

#include <nlohmann/json.hpp>
#include <optional>
#include <tfx/core/error.hpp>
#include <vector>

namespace cli {

using Json = nlohmann::ordered_json;

/// Writes U+FFFD for bytes that are not UTF-8, such as half a character in a token.
inline std::string to_text(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

class HttpError : public std::runtime_error {
 public:
  HttpError(int status, const std::string& message, const char* code = nullptr, std::string parameter = {})
      : std::runtime_error(message), status_(status), code_(code), parameter_(std::move(parameter)) {}

  /// Describes the exception that is being handled.
  static HttpError current() {
    try {
      throw;
    } catch (const HttpError& error) {
      return error;
    } catch (const tfx::Error& error) {
      switch (error.code()) {
        case tfx::ErrorCode::context_full: return {400, error.what(), "context_length_exceeded"};
        case tfx::ErrorCode::queue_full:
          return {429, fmt::format("the server is busy: {}", error.what()), "queue_full"};
        case tfx::ErrorCode::cancelled: return {503, "the server is stopping"};
        case tfx::ErrorCode::invalid_argument:
        case tfx::ErrorCode::unsupported:
        case tfx::ErrorCode::bad_file:
        case tfx::ErrorCode::bad_model:
        case tfx::ErrorCode::bad_template: return {400, error.what()};
        default: return {500, error.what()};
      }
    } catch (const std::exception& error) {
      return {500, error.what()};
    }
  }

  int status() const { return status_; }

  Json body() const {
    return {{"error",
             {{"message", what()},
              {"type", status_ >= 500   ? "server_error"
                       : status_ == 429 ? "rate_limit_error"
                                        : "invalid_request_error"},
              {"param", parameter_.empty() ? Json() : Json(parameter_)},
              {"code", code_ == nullptr ? Json() : Json(code_)}}}};
  }

 private:
  int status_;
  const char* code_;
  std::string parameter_;
};

/// A place in a request, which may be empty. Null counts as absent, and a value of the wrong kind is refused by name.
class Field {
 public:
  explicit Field(const Json* value, std::string path = {})
      : value_(value != nullptr && !value->is_null() ? value : nullptr), path_(std::move(path)) {}

  explicit operator bool() const { return value_ != nullptr; }
  const Json& json() const {
    require(value_ != nullptr, "is required");
    return *value_;
  }
  const std::string& path() const { return path_; }
  bool is_text() const { return value_ != nullptr && value_->is_string(); }

  void require(bool holds, std::string_view rule) const {
    if (!holds) throw HttpError(400, fmt::format("'{}' {}", path_.empty() ? "the body" : path_, rule), nullptr, path_);
  }

  Field operator[](const std::string& name) const {
    require(value_ == nullptr || value_->is_object(), "must be an object");
    return Field(value_ != nullptr && value_->contains(name) ? &value_->at(name) : nullptr,
                 path_.empty() ? name : fmt::format("{}.{}", path_, name));
  }

  /// Throws if this object has a member of one of these names.
  void refuse(std::initializer_list<const char*> names) const {
    for (const char* name : names) (*this)[name].require(!(*this)[name], "is not supported");
  }

  std::vector<Field> items() const {
    require(value_ == nullptr || value_->is_array(), "must be an array");
    std::vector<Field> all;
    for (size_t i = 0; value_ != nullptr && i < value_->size(); ++i) {
      all.emplace_back(&value_->at(i), fmt::format("{}[{}]", path_, i));
    }
    return all;
  }

  std::string_view view() const {
    require(json().is_string(), "must be a string");
    return value_->get_ref<const std::string&>();
  }
  std::string text() const { return std::string(view()); }
  std::string text(std::string_view fallback) const { return *this ? text() : std::string(fallback); }

  bool flag(bool fallback = false) const {
    require(!*this || value_->is_boolean(), "must be true or false");
    return *this ? value_->get<bool>() : fallback;
  }

  float number(float fallback) const {
    require(!*this || (value_->is_number() && std::abs(value_->get<double>()) < 1e30), "must be a number");
    return *this ? value_->get<float>() : fallback;
  }

  size_t count(size_t fallback, size_t least = 0, size_t most = INT32_MAX) const {
    if (!*this) return fallback;
    require(value_->is_number_unsigned() && *value_ >= least && *value_ <= most,
            fmt::format("must be an integer from {} to {}", least, most));
    return value_->get<size_t>();
  }

 private:
  const Json* value_;
  std::string path_;
};

/// Printing a value recurses, and each member of an ordered object is compared with all before it, so both are bounded.
/// So is the count of values, since each takes many times the memory of its text, and most of all one that is no
/// number.
inline Json parse_body(std::string_view body) {
  constexpr size_t most_depth = 100, most_members = 2048, most_values = size_t{1} << 21, most_others = size_t{1} << 18;
  std::vector<size_t> members;
  size_t values = 0, others = 0;
  bool quoted = false;
  for (size_t i = 0; i < body.size(); ++i) {
    const char c = body[i];
    if (c == '"') quoted = !quoted;
    if (quoted && c == '\\') ++i;
    if (quoted) continue;
    if ((c == ',' && ++values > most_values) || ((c == '{' || c == '[' || c == '"') && ++others > most_others)) {
      throw HttpError(
          400, fmt::format("JSON may hold {} values, and {} strings, arrays and objects", most_values, most_others));
    }
    if (c == '{' || c == '[') members.push_back(0);
    if ((c == '}' || c == ']') && !members.empty()) members.pop_back();
    if (members.size() > most_depth || (c == ':' && !members.empty() && ++members.back() > most_members)) {
      throw HttpError(400,
                      fmt::format("JSON may nest {} deep, with {} members in an object", most_depth, most_members));
    }
  }
  try {
    return Json::parse(body);
  } catch (const Json::exception& error) {
    throw HttpError(400, fmt::format("the body is not JSON: {}", error.what()));
  }
}

}  // namespace cli
