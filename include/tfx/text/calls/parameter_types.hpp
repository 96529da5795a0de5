#pragma once

#include "tfx/text/grammar/schema_document.hpp"

namespace tfx::detail {

/// What one of a tool's parameters may be. Notations that write strings without quotes need to know.
class ParameterTypes {
 public:
  ParameterTypes(const jinja::Value& parameters, std::string_view name) : document_(parameters) {
    types = types_of(parameters, name);
  }

  grammar::Types types = grammar::all_types;
  std::vector<std::string> listed;  ///< These strings are named by `enum` or `const`.

 private:
  /// Returns the types that `schema` allows or, given a `member`, those that it allows for that. A schema that cannot
  /// be followed allows all.
  grammar::Types types_of(const jinja::Value& schema, std::optional<std::string_view> member) {
    constexpr size_t most_schemas = 512;  // References may go round in circles.
    if (++schemas_ > most_schemas) return grammar::all_types;
    const auto list = [&](std::string_view keyword) {
      const jinja::Value* value = jinja::member_of(schema, keyword);
      return value != nullptr && value->is<jinja::List>() ? std::span(*value->as<jinja::List>())
                                                          : std::span<const jinja::Value>();
    };
    grammar::Types found = member ? of_member(schema, *member) : stated(schema, list("enum"));
    if (const jinja::Value* pointer = jinja::member_of(schema, "$ref")) {
      const jinja::Value* target = document_.find(jinja::to_text(*pointer));
      if (target != nullptr) found &= types_of(*target, member);
    }
    for (const jinja::Value& part : list("allOf")) found &= types_of(part, member);
    for (const std::string_view keyword : {"anyOf", "oneOf"}) {
      grammar::Types any = 0;
      for (const jinja::Value& branch : list(keyword)) {
        // A branch that says nothing of the member is not the one that the model meant.
        const grammar::Types types_there = types_of(branch, member);
        if (!member || types_there != grammar::all_types) any |= types_there;
      }
      if (any != 0) found &= any;
    }
    return found;
  }

  grammar::Types of_member(const jinja::Value& schema, std::string_view name) {
    const jinja::Value* properties = jinja::member_of(schema, "properties");
    const jinja::Value* own = properties != nullptr ? jinja::member_of(*properties, name) : nullptr;
    if (own == nullptr) own = jinja::member_of(schema, "additionalProperties");
    return own != nullptr ? types_of(*own, std::nullopt) : grammar::all_types;
  }

  grammar::Types stated(const jinja::Value& schema, std::span<const jinja::Value> values) {
    if (const jinja::Value* only = jinja::member_of(schema, "const")) values = {only, 1};
    grammar::Types found = 0;
    for (const jinja::Value& value : values) {
      found |= grammar::type_of(value);
      if (value.is<std::string>()) listed.push_back(value.text());
    }
    if (const jinja::Value* type = jinja::member_of(schema, "type"); type != nullptr && values.empty()) {
      for (const jinja::Value& name : grammar::as_list(*type)) found |= grammar::type_named(jinja::to_text(name));
    }
    const jinja::Value* nullable = jinja::member_of(schema, "nullable");  // This is OpenAPI's.
    return found == 0 ? grammar::all_types
                      : found | (nullable != nullptr && nullable->truth() ? grammar::null_type : 0);
  }

  grammar::SchemaDocument document_;
  size_t schemas_ = 0;
};

}  // namespace tfx::detail
