#pragma once

#include <set>

#include "tfx/text/grammar/rules.hpp"
#include "tfx/text/json_value.hpp"

namespace tfx::detail::grammar {

/// One JSON Schema, without its annotations. Making it refuses the keywords that cannot be enforced.
class SchemaNode {
 public:
  using Value = jinja::Value;
  using Names = std::initializer_list<std::string_view>;

  SchemaNode(const Value& schema, Allowance& work) {
    if (schema.is<bool>() && !schema.truth()) keywords_["enum"] = jinja::List{};
    if (schema.is<bool>()) return;
    if (!schema.is<jinja::Pairs>())
      throw Error(ErrorCode::invalid_argument, "a schema must be an object, not {}", schema.type());
    for (const auto& [key, value] : *schema.as<jinja::Pairs>()) {
      const std::string& name = key.text();
      work.spend(8 * Allowance::step);
      if (among(name, {"type",
                       "enum",
                       "const",
                       "$ref",
                       "allOf",
                       "anyOf",
                       "oneOf",
                       "properties",
                       "required",
                       "additionalProperties",
                       "items",
                       "prefixItems",
                       "minItems",
                       "maxItems",
                       "minLength",
                       "maxLength",
                       "pattern",
                       "format",
                       "minimum",
                       "maximum",
                       "exclusiveMinimum",
                       "exclusiveMaximum"})) {
        keywords_[name] = value;
      } else if (!among(name, {"$schema", "$id", "$comment", "$defs", "definitions", "title", "description", "default",
                               "examples", "deprecated", "readOnly", "writeOnly", "discriminator"}) &&
                 (name != "uniqueItems" || value.truth())) {
        throw Error(ErrorCode::unsupported, "the keyword '{}' is not supported", name);
      }
    }
  }

  /// What reading the whole of it costs.
  size_t bytes() const {
    size_t sum = 0;
    for (const auto& [name, value] : keywords_) sum += Allowance::step + value.bytes();
    return sum;
  }
  bool empty() const { return keywords_.empty(); }
  const Value* find(std::string_view name) const {
    const auto found = keywords_.find(name);
    return found == keywords_.end() ? nullptr : &found->second;
  }

  /// Null if the keyword is absent.
  template <class T>
  const T* get(std::string_view name, std::string_view kind) const {
    const Value* value = find(name);
    require(value == nullptr || value->is<T>(), name, kind);
    return value == nullptr ? nullptr : value->as<T>();
  }
  double number(std::string_view name, double fallback) const {
    const Value* value = find(name);
    require(value == nullptr || value->is<int64_t>() || value->is<double>(), name, "a number");
    return value == nullptr ? fallback : value->number();
  }
  size_t count(std::string_view name, size_t fallback) const {
    const double value = number(name, 0);
    require(value >= 0 && value == std::floor(value), name, "a count");
    return find(name) == nullptr ? fallback : static_cast<size_t>(std::min(value, 0x1p53));
  }
  std::set<std::string> strings(std::string_view name) const {
    const Value* value = find(name);
    std::set<std::string> all;
    if (value == nullptr) return all;
    for (const Value& each : value->is<jinja::List>() ? *value->as<jinja::List>() : jinja::List{*value}) {
      require(each.is<std::string>(), name, "a list of strings");
      all.insert(each.text());
    }
    return all;
  }

  /// Those of `enum` or `const`.
  std::optional<jinja::List> values() const {
    if (const Value* only = find("const")) return jinja::List{*only};
    const auto* listed = get<jinja::List>("enum", "a list");
    return listed != nullptr ? std::optional(*listed) : std::nullopt;
  }

  SchemaNode without(std::string_view name) const {
    SchemaNode rest = *this;
    rest.keywords_.erase(std::string(name));
    return rest;
  }

  /// Both at once, if no keyword has to be reconciled. `cause` is the keyword that joins them.
  SchemaNode joined(SchemaNode other, std::string_view cause, Allowance& work) const {
    for (const auto& [name, value] : keywords_) {
      const auto [entry, fresh] = other.keywords_.emplace(name, value);
      if (!fresh && !jinja::equal(entry->second, value, work)) refuse_pair(cause, name);
    }
    // Each of these speaks of what its own partner leaves over.
    for (const auto& [rest, listed] : {std::pair{"additionalProperties", "properties"}, {"items", "prefixItems"}}) {
      if (other.find(rest) != nullptr && other.find(listed) != nullptr &&
          (find(rest) == nullptr) != (find(listed) == nullptr)) {
        refuse_pair(cause, rest);
      }
    }
    return other;
  }

  void refuse_beside(std::string_view name, Names others) const {
    for (const std::string_view other : others) {
      if (find(other) != nullptr) refuse_pair(name, other);
    }
  }
  void refuse_all_beside(std::string_view name, Names but) const {
    for (const auto& [other, value] : keywords_) {
      if (other != name && !among(other, but)) refuse_pair(name, other);
    }
  }

  static void require(bool holds, std::string_view name, std::string_view kind) {
    if (!holds) throw Error(ErrorCode::invalid_argument, "the keyword '{}' must be {}", name, kind);
  }

 private:
  static bool among(std::string_view name, Names names) { return std::ranges::find(names, name) != names.end(); }

  [[noreturn]] static void refuse_pair(std::string_view name, std::string_view other) {
    throw Error(ErrorCode::unsupported, "the keyword '{}' is not supported together with this '{}'", name, other);
  }

  std::map<std::string, Value, std::less<>> keywords_;
};

}  // namespace tfx::detail::grammar
