#pragma once

// JSON as the template engine's values, which keep the order of an object's members.

#include <map>

#include "tfx/core/function_ref.hpp"
#include "tfx/io/parsing/json_tree.hpp"
#include "tfx/text/jinja/print.hpp"

namespace tfx::detail::jinja {

using TextFilter = FunctionRef<std::string(std::string_view)>;

/// The events of nlohmann's SAX parser. Keys and values alternate in an open object.
class ValueBuilder {
 public:
  explicit ValueBuilder(TextFilter filter) : filter_(filter) {}

  bool null() { return add(Null{}); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t value) { return add(value); }
  bool number_unsigned(uint64_t value) { return value > INT64_MAX ? add(static_cast<double>(value)) : add(value); }
  bool number_float(double value, const std::string& /*text*/) { return add(value); }
  bool string(const std::string& text) { return add(filter_(text)); }
  bool key(const std::string& text) { return string(text); }
  bool binary(const nlohmann::json::binary_t& /*bytes*/) { return false; }
  bool start_array(size_t /*size*/) {
    check_json_depth(open_.size(), ErrorCode::invalid_argument);
    return open_.emplace_back().empty();
  }
  bool start_object(size_t size) { return start_array(size); }
  bool end_array() { return add(close()); }
  bool end_object() {
    const List members = close();
    Pairs pairs;
    std::map<std::string_view, size_t> places;  // A name that occurs again keeps its place and takes the later value.
    for (size_t i = 0; i < members.size(); i += 2) {
      const auto [place, fresh] = places.emplace(members[i].text(), pairs.size());
      (fresh ? pairs.emplace_back(members[i], Value()) : pairs[place->second]).second = members[i + 1];
    }
    return add(std::move(pairs));
  }
  bool parse_error(size_t /*offset*/, const std::string& /*token*/, const nlohmann::json::exception& error) {
    refuse_json(ErrorCode::invalid_argument, error);
  }

  const Value& result() const { return open_[0].at(0); }

 private:
  bool add(Value value) {
    check_size(++values_ * sizeof(Value));
    open_.back().push_back(std::move(value));
    return true;
  }
  List close() {
    List items = std::move(open_.back());
    open_.pop_back();
    return items;
  }

  TextFilter filter_;
  std::vector<List> open_ = std::vector<List>(1);
  size_t values_ = 0;
};

/// Every string and key passes through `filter`.
inline Value parse_json(std::string_view text, TextFilter filter) {
  ValueBuilder builder(filter);
  nlohmann::json::sax_parse(text, &builder);
  return builder.result();
}

inline Value parse_json(std::string_view text) {
  return parse_json(text, [](std::string_view plain) { return std::string(plain); });
}

inline std::string json_text(const Value& value) { return Printer({.json = true}).print(value); }

/// Returns null unless `object` is a mapping with this key.
inline const Value* member_of(const Value& object, std::string_view key) {
  return object.is<Pairs>() ? find_name(*object.as<Pairs>(), key) : nullptr;
}

}  // namespace tfx::detail::jinja
