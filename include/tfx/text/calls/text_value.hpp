#pragma once

#include "tfx/text/calls/literal_reader.hpp"
#include "tfx/text/calls/parameter_types.hpp"

namespace tfx::detail {

/// A parameter's value in a notation that does not quote strings. It is written as JSON, as soon as its type is clear.
class TextValue {
 public:
  explicit TextValue(grammar::Types types, std::vector<std::string> listed = {})
      : types_(types), listed_(std::move(listed)) {}

  void add(std::string_view text, std::string& json) {
    constexpr size_t longest_scalar = 1024;
    if (is_string_) return append_escaped(json, text);
    held_ += text;
    if (!allows(grammar::string_type)) return read_literal(json, false);
    const bool may_be_other = held_.size() <= longest_scalar ? types_ != grammar::string_type : may_be_container();
    if (!may_be_other) begin_string(json);
  }

  /// Returns false if the text is of none of the types.
  bool finish(std::string& json) {
    if (!allows(grammar::string_type)) {
      read_literal(json, true);
      return literal_verdict_ == Verdict::yes && strip_left(held_).empty();
    }
    if (!is_string_ && std::ranges::count(listed_, held_) == 0) {
      const std::optional<std::string> literal = LiteralReader::whole(held_);
      if (literal && allows(grammar::type_of(jinja::parse_json(*literal)) & ~grammar::string_type)) {
        json += *literal;
        return true;
      }
    }
    if (!is_string_) begin_string(json);
    json += '"';
    return true;
  }

 private:
  bool allows(grammar::Types types) const { return (types_ & types) != 0; }

  bool may_be_container() const {
    const std::string_view start = strip_left(std::string_view(held_).substr(0, 64));
    return (start.starts_with('{') && allows(grammar::object_type)) ||
           (start.starts_with('[') && allows(grammar::array_type));
  }

  void begin_string(std::string& json) {
    is_string_ = true;
    append_escaped(json += '"', std::exchange(held_, {}));
  }

  void read_literal(std::string& json, bool is_last) {
    if (literal_verdict_ != Verdict::undecided) return;
    Unread rest{held_, is_last};
    literal_verdict_ = literal_.read(rest, json);
    held_.erase(0, held_.size() - rest.text.size());
  }

  grammar::Types types_;
  std::vector<std::string> listed_;
  std::string held_;
  bool is_string_ = false;
  LiteralReader literal_;
  Verdict literal_verdict_ = Verdict::undecided;
};

}  // namespace tfx::detail
