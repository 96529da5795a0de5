#pragma once

#include <set>

#include "tfx/text/grammar/json_rules.hpp"

namespace tfx::detail::grammar {

/// Compares as JSON Schema does. Unlike Python's, it tells true from 1.
inline bool same_json(const jinja::Value& a, const jinja::Value& b, WorkBudget& work) {
  work.spend(WorkBudget::step);
  if (const auto *ours = a.as<jinja::List>(), *theirs = b.as<jinja::List>(); ours != nullptr && theirs != nullptr) {
    return std::ranges::equal(*ours, *theirs, [&](const auto& x, const auto& y) { return same_json(x, y, work); });
  }
  if (const auto *ours = a.as<jinja::Pairs>(), *theirs = b.as<jinja::Pairs>(); ours != nullptr && theirs != nullptr) {
    return ours->size() == theirs->size() && std::ranges::all_of(*ours, [&](const auto& member) {
             const jinja::Value* other = jinja::find(*theirs, member.first, work);
             return other != nullptr && same_json(member.second, *other, work);
           });
  }
  if (a.is<int64_t>() && b.is<double>()) {
    return a.number() == b.number() && b.number() < 0x1p63 && a.integer() == static_cast<int64_t>(b.number());
  }
  if (a.is<double>() && b.is<int64_t>()) return same_json(b, a, work);  // NOLINT(readability-suspicious-call-argument)
  return a.type() == b.type() && jinja::equal(a, b, work);
}

/// One JSON Schema, without its annotations, which include all unknown keywords and formats. Making it refuses the
/// assertions that cannot be enforced.
class SchemaNode {
 public:
  using Value = jinja::Value;
  using Names = std::initializer_list<std::string_view>;

  SchemaNode(const Value& schema, WorkBudget& work) {
    if (schema.is<bool>() && !schema.truth()) keywords_["enum"] = jinja::List{};
    if (schema.is<bool>()) return;
    if (!schema.is<jinja::Pairs>())
      throw Error(ErrorCode::invalid_argument, "a schema must be an object, not {}", schema.type());
    for (const auto& [key, value] : *schema.as<jinja::Pairs>()) {
      const std::string& name = key.text();
      work.spend(8 * WorkBudget::step);
      if (name == "format" && value.is<std::string>() && !is_known_format(value.text())) continue;
      if (name == "uniqueItems" && !value.truth()) continue;
      if (name == "items") require(!value.is<jinja::List>(), name, "one schema; a list goes in 'prefixItems'");
      if (among(name, enforced)) {
        keywords_[name] = value;
      } else if (among(name, refused)) {
        throw Error(ErrorCode::unsupported, "the keyword '{}' is not supported", name);
      }
    }
  }

  /// Returns the work that reading the whole of it takes.
  size_t bytes() const {
    size_t sum = 0;
    for (const auto& [name, value] : keywords_) sum += WorkBudget::step + value.bytes();
    return sum;
  }
  bool empty() const { return keywords_.empty(); }
  const Value* find(std::string_view name) const {
    const auto found = keywords_.find(name);
    return found == keywords_.end() ? nullptr : &found->second;
  }

  /// Returns null if the keyword is absent.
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

  /// Returns the values that `enum` and `const` both allow.
  std::optional<jinja::List> values(WorkBudget& work) const {
    const auto* listed = get<jinja::List>("enum", "a list");
    const Value* only = find("const");
    if (only == nullptr) return listed != nullptr ? std::optional(*listed) : std::nullopt;
    const auto is_it = [&](const Value& value) { return same_json(value, *only, work); };
    return listed == nullptr || std::ranges::any_of(*listed, is_it) ? jinja::List{*only} : jinja::List{};
  }

  SchemaNode without(std::string_view name) const {
    SchemaNode rest = *this;
    rest.keywords_.erase(std::string(name));
    return rest;
  }

  /// Returns a schema that requires both at once, if no keyword has to be reconciled. `cause` is the keyword that joins
  /// them.
  SchemaNode joined(SchemaNode other, std::string_view cause, WorkBudget& work) const {
    // Each of these speaks of what its own partner leaves over, so it must not get the partner of another.
    for (const auto& [rest, listed] : {std::pair{"additionalProperties", "properties"}, {"items", "prefixItems"}}) {
      if (find(listed) != nullptr ? other.limits_all(rest, listed)
                                  : limits_all(rest, listed) && other.find(listed) != nullptr) {
        refuse_pair(cause, rest);
      }
    }
    for (const auto& [name, value] : keywords_) {
      const auto [entry, fresh] = other.keywords_.emplace(name, value);
      if (!fresh && !same_json(entry->second, value, work)) refuse_pair(cause, name);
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
      if (other != name && std::ranges::find(but, other) == but.end()) refuse_pair(name, other);
    }
  }

  static void require(bool holds, std::string_view name, std::string_view kind) {
    if (!holds) throw Error(ErrorCode::invalid_argument, "the keyword '{}' must be {}", name, kind);
  }

 private:
  static constexpr std::string_view enforced =
      " type enum const $ref allOf anyOf oneOf properties required additionalProperties items prefixItems minItems"
      " maxItems minLength maxLength pattern format minimum maximum exclusiveMinimum exclusiveMaximum ";
  /// The other assertions of all drafts. Some, such as `then` and `minContains`, act only beside one of these.
  static constexpr std::string_view refused =
      " not if multipleOf uniqueItems contains patternProperties propertyNames minProperties maxProperties"
      " dependentRequired dependentSchemas unevaluatedItems unevaluatedProperties $dynamicRef $recursiveRef"
      " dependencies divisibleBy extends disallow ";

  static bool among(const std::string& name, std::string_view words) {
    return name.find(' ') == std::string::npos && words.find(' ' + name + ' ') != std::string_view::npos;
  }

  /// Whether `rest` restricts every member or item, because none is `listed`.
  bool limits_all(std::string_view rest, std::string_view listed) const {
    const Value* schema = find(rest);
    return schema != nullptr && find(listed) == nullptr && !(schema->is<bool>() && schema->truth());
  }

  [[noreturn]] static void refuse_pair(std::string_view name, std::string_view other) {
    throw Error(ErrorCode::unsupported, "the keyword '{}' is not supported together with this '{}'", name, other);
  }

  std::map<std::string, Value, std::less<>> keywords_;
};

}  // namespace tfx::detail::grammar
