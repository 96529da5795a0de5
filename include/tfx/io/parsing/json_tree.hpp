#pragma once

#include <nlohmann/json.hpp>

#include "tfx/core/error.hpp"

namespace tfx::detail {

/// Copying or printing a JSON value recurses, so its depth has to be bounded.
inline constexpr size_t max_json_depth = 128;

inline void check_json_depth(size_t depth, ErrorCode code) {
  if (depth > max_json_depth) throw Error(code, "JSON nests more than {} deep", max_json_depth);
}

[[noreturn]] inline void refuse_json(ErrorCode code, const nlohmann::json::exception& error) {
  const std::string_view message = error.what();  // "[json.exception.kind.id] text"
  throw Error(code, "invalid JSON: {}", message.substr(message.find(' ') + 1));
}

/// A file's JSON, built from the events of nlohmann's SAX parser within limits.
///
/// nlohmann allocates in two places that may not throw, and so would end the program when memory runs out: to destroy
/// a value that has children, and to compare one with a string. So copy no part of the tree, and compare `text_of`.
class JsonTree {
 public:
  using Json = nlohmann::json;

  JsonTree() = default;
  JsonTree(const JsonTree&) = delete;
  JsonTree& operator=(const JsonTree&) = delete;
  ~JsonTree() { empty_out(root_); }

  const Json& root() const { return root_; }

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t value) { return add(value); }
  bool number_unsigned(uint64_t value) { return value > INT64_MAX ? add(static_cast<double>(value)) : add(value); }
  bool number_float(double value, const std::string& /*text*/) { return add(value); }
  bool string(const std::string& text) { return add(text); }
  bool binary(const Json::binary_t& /*bytes*/) { return false; }
  bool start_array(size_t /*size*/) { return open(Json::value_t::array); }
  bool start_object(size_t /*size*/) { return open(Json::value_t::object); }
  bool end_object() { return end_array(); }
  bool end_array() {
    open_.pop_back();
    return true;
  }
  bool key(const std::string& name) {
    latest_ = &(*open_.back())[name];
    empty_out(*latest_);  // The name may have occurred before.
    return true;
  }
  bool parse_error(size_t /*offset*/, const std::string& /*token*/, const Json::exception& error) {
    refuse_json(ErrorCode::bad_file, error);
  }

 private:
  static constexpr size_t max_values = size_t{1} << 23;

  static void empty_out(Json& value) {
    if (!value.is_structured()) return;
    for (Json& child : value) empty_out(child);
    value.clear();
  }

  bool add(Json value) {
    if (++values_ > max_values) throw Error(ErrorCode::bad_file, "JSON has more than {} values", max_values);
    if (!open_.empty() && open_.back()->is_array()) latest_ = &open_.back()->emplace_back();
    *latest_ = std::move(value);
    return true;
  }

  bool open(Json::value_t kind) {
    add(Json(kind));
    open_.push_back(latest_);
    check_json_depth(open_.size(), ErrorCode::bad_file);
    return true;
  }

  Json root_;
  Json* latest_ = &root_;
  std::vector<Json*> open_;
  size_t values_ = 0;
};

}  // namespace tfx::detail
