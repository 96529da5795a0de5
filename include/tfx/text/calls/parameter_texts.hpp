#pragma once

#include "tfx/text/jinja/json_value.hpp"

namespace tfx::detail {

/// The strings that one of a tool's parameters may be. Notations that do not quote as JSON does need to know.
class ParameterTexts {
 public:
  ParameterTexts(const jinja::Value& parameters, std::string_view name) {
    const jinja::Value* properties = jinja::member_of(parameters, "properties");
    add(parameters, properties != nullptr ? jinja::member_of(*properties, name) : nullptr);
  }

  std::vector<std::string> listed;  ///< by `enum` or `const`
  bool open = false;                ///< It may be a string that is not listed.
  bool narrowed = false;            ///< Such a string has a pattern, a format or a length.

 private:
  void add(const jinja::Value& root, const jinja::Value* schema) {
    constexpr size_t most_schemas = 256;  // References may go round in circles.
    if (schema == nullptr || ++schemas_ > most_schemas) {
      open = true;
      return;
    }
    const auto find = [&](std::string_view keyword) { return jinja::member_of(*schema, keyword); };
    const auto list = [&](std::string_view keyword) {
      return find(keyword) != nullptr ? find(keyword)->as<jinja::List>() : nullptr;
    };
    if (const jinja::Value* type = find("type"); type != nullptr && jinja::to_text(*type).find("string") == npos)
      return;
    for (const std::string_view keyword : {"pattern", "format", "minLength", "maxLength"}) {
      narrowed = narrowed || find(keyword) != nullptr;
    }
    if (find("const") != nullptr || list("enum") != nullptr) {
      for (const jinja::Value& value : find("const") != nullptr ? jinja::List{*find("const")} : *list("enum")) {
        if (value.is<std::string>()) listed.push_back(value.text());
      }
      return;
    }
    if (const jinja::Value* pointer = find("$ref")) return add(root, resolve(root, jinja::to_text(*pointer)));
    for (const std::string_view keyword : {"anyOf", "oneOf", "allOf"}) {
      if (list(keyword) == nullptr) continue;
      for (const jinja::Value& branch : *list(keyword)) add(root, &branch);
      return;
    }
    open = true;
  }

  static const jinja::Value* resolve(const jinja::Value& root, std::string_view pointer) {
    const jinja::Value* target = &root;
    for (size_t slash = pointer.find('/'); target != nullptr && slash != npos;) {
      pointer.remove_prefix(slash + 1);
      slash = pointer.find('/');
      target = jinja::member_of(*target, pointer.substr(0, slash));
    }
    return target;
  }

  static constexpr size_t npos = std::string_view::npos;

  size_t schemas_ = 0;
};

}  // namespace tfx::detail
