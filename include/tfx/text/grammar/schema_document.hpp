#pragma once

#include <charconv>
#include <cmath>
#include <span>

#include "tfx/core/strings.hpp"
#include "tfx/text/jinja/json_value.hpp"

namespace tfx::detail::grammar {

using jinja::List;
using jinja::Pairs;
using jinja::Value;

/// A set of JSON's types, one bit for each. A number is an integer or a fraction.
using Types = unsigned;
inline constexpr Types null_type = 1, boolean_type = 2, integer_type = 4, fraction_type = 8, string_type = 16,
                       array_type = 32, object_type = 64, number_type = integer_type | fraction_type, all_types = 127;

inline Types type_of(const Value& value) {
  if (value.is<bool>()) return boolean_type;
  if (value.is_number()) return value.number() == std::floor(value.number()) ? integer_type : fraction_type;
  return value.is<std::string>() ? string_type
         : value.is<List>()      ? array_type
         : value.is<Pairs>()     ? object_type
                                 : null_type;
}

/// Returns no type for an unknown name.
inline Types type_named(std::string_view name) {
  constexpr std::pair<std::string_view, Types> names[]{
      {"null", null_type},     {"boolean", boolean_type}, {"integer", integer_type}, {"number", number_type},
      {"string", string_type}, {"array", array_type},     {"object", object_type},   {"any", all_types}};
  const auto* found = std::ranges::find(names, name, &std::pair<std::string_view, Types>::first);
  return found != std::end(names) ? found->second : 0;
}

/// Returns the items of a list, or any other value as the only one.
inline std::span<const Value> as_list(const Value& value) {
  return value.is<List>() ? std::span(*value.as<List>()) : std::span(&value, 1);
}

/// A JSON Schema as a whole, with the places of its parts. A part is known by the address of its members.
class SchemaDocument {
 public:
  explicit SchemaDocument(Value root) : root_(std::move(root)) {}

  const Value& root() const { return root_; }

  /// Before 2019, the keywords beside a `$ref` had no effect.
  bool ignores_beside_references() const {
    const Value* dialect = jinja::member_of(root_, "$schema");
    return dialect != nullptr && dialect->is<std::string>() && dialect->text().find("/draft-0") != std::string::npos;
  }

  /// Returns the target of a `$ref` in `referrer`, or null if this document does not have it.
  const Value* find(std::string_view uri, const Value* referrer = nullptr) {
    survey();
    const auto place = referrer != nullptr ? places_.find(referrer->as<Pairs>()) : places_.end();
    const Value* base = place != places_.end() ? place->second.base : &root_;
    const size_t hash = std::min(uri.find('#'), uri.size());
    if (hash > 0) base = named(uri.substr(0, hash));
    const std::string fragment = percent_decoded(uri.substr(std::min(hash + 1, uri.size())));
    if (base == nullptr || fragment.empty()) return base;
    if (!fragment.starts_with('/')) return named('#' + fragment);
    // Many schemas give their parts an id, and go on to refer to the root's definitions.
    const Value* target = follow(*base, fragment);
    return target != nullptr || hash > 0 ? target : follow(root_, fragment);
  }

  /// Returns a pointer such as #/properties/name, for messages.
  std::string path_of(const Value& schema) {
    survey();
    std::string path;
    for (auto place = places_.find(schema.as<Pairs>()); place != places_.end() && place->second.parent != nullptr;
         place = places_.find(place->second.parent)) {
      path.insert(0, place->second.steps);
    }
    return '#' + path;
  }

 private:
  struct Place {
    const Pairs* parent;
    std::string steps;  ///< from there
    const Value* base;  ///< the nearest schema around it that has an `$id`
  };

  void survey() {
    if (places_.empty()) survey(root_, {nullptr, "", &root_});
  }

  void survey(const Value& value, Place place) {
    if (const auto* items = value.as<List>()) {
      for (size_t i = 0; i < items->size(); ++i) {
        const Value& item = (*items)[i];
        if (item.is<Pairs>())
          survey(item, {place.parent, fmt::format("{}/{}", place.steps.substr(0, 256), i), place.base});
      }
    }
    const auto* members = value.as<Pairs>();
    if (members == nullptr) return;
    for (const std::string_view keyword : {"id", "$id", "$anchor"}) {
      const Value* name = jinja::member_of(value, keyword);
      if (name == nullptr || !name->is<std::string>()) continue;
      std::string_view text = name->text();
      if (text.ends_with('#')) text.remove_suffix(1);
      names_.emplace((keyword == "$anchor" ? "#" : "") + std::string(text), &value);
      if (keyword == "$id" && !text.empty() && !text.starts_with('#')) place.base = &value;
    }
    const Value* base = place.base;
    places_.emplace(members, std::move(place));
    for (const auto& [key, member] : *members) {
      if (!member.is<Pairs>() && !member.is<List>()) continue;
      const std::string step = '/' + replace_all(replace_all(key.text(), "~", "~0"), "/", "~1");
      children_.emplace(std::pair(members, std::string_view(key.text())), &member);
      survey(member, {members, step, base});
    }
  }

  const Value* named(std::string_view name) const {
    const auto found = names_.find(name);
    return found != names_.end() ? found->second : nullptr;
  }

  const Value* follow(const Value& from, std::string_view pointer) const {
    const Value* target = &from;
    while (target != nullptr && !pointer.empty()) {
      const std::string_view step = pointer.substr(1, pointer.find('/', 1) - 1);
      pointer.remove_prefix(1 + step.size());
      const std::string name = replace_all(replace_all(step, "~1", "/"), "~0", "~");
      size_t index = SIZE_MAX;
      std::from_chars(name.data(), name.data() + name.size(), index);
      const auto child = children_.find({target->as<Pairs>(), name});
      target = child != children_.end()                                   ? child->second
               : target->is<List>() && index < target->as<List>()->size() ? &(*target->as<List>())[index]
                                                                          : jinja::member_of(*target, name);
    }
    return target;
  }

  /// A reference is a URI, so it may hold escapes such as %20.
  static std::string percent_decoded(std::string_view text) {
    std::string plain;
    for (size_t i = 0; i < text.size(); ++i) {
      uint8_t byte = 0;
      const char* digits = text.data() + i + 1;
      const bool escape =
          text[i] == '%' && i + 2 < text.size() && std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2;
      plain += escape ? static_cast<char>(byte) : text[i];
      if (escape) i += 2;
    }
    return plain;
  }

  Value root_;
  std::map<const Pairs*, Place> places_;
  std::map<std::pair<const Pairs*, std::string_view>, const Value*> children_;
  std::map<std::string, const Value*, std::less<>> names_;
};

}  // namespace tfx::detail::grammar
