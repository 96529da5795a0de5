#pragma once

#include <numeric>

#include "tfx/text/grammar/languages.hpp"
#include "tfx/text/grammar/schema_document.hpp"
#include "tfx/text/grammar/string_formats.hpp"

namespace tfx::detail::grammar {

/// Compares as JSON Schema does. Unlike Python's, it tells true from 1.
inline bool same_json(const Value& a, const Value& b, WorkBudget& work) {
  work.spend(WorkBudget::step);
  if (const auto *ours = a.as<List>(), *theirs = b.as<List>(); ours != nullptr && theirs != nullptr) {
    return std::ranges::equal(*ours, *theirs, [&](const auto& x, const auto& y) { return same_json(x, y, work); });
  }
  if (const auto *ours = a.as<Pairs>(), *theirs = b.as<Pairs>(); ours != nullptr && theirs != nullptr) {
    return ours->size() == theirs->size() && std::ranges::all_of(*ours, [&](const auto& member) {
             const Value* other = jinja::find(*theirs, member.first, work);
             return other != nullptr && same_json(member.second, *other, work);
           });
  }
  if (a.is<int64_t>() && b.is<double>()) {
    return a.number() == b.number() && b.number() < 0x1p63 && a.integer() == static_cast<int64_t>(b.number());
  }
  if (a.is<double>() && b.is<int64_t>()) return same_json(b, a, work);  // NOLINT(readability-suspicious-call-argument)
  return a.type() == b.type() && jinja::equal(a, b, work);
}

/// The magnitude of a number as it was written: `units` times ten to the `exponent`.
struct Decimal {
  explicit Decimal(const Value& number) {
    const std::string text =
        number.is<int64_t>() ? fmt::format("{}", number.integer()) : fmt::format("{}", number.number());
    const size_t e = std::min(text.find('e'), text.size()), point = text.find('.');
    if (e < text.size()) exponent = std::stoi(text.substr(e + 1));
    if (point != std::string::npos) exponent -= static_cast<int>(e - point - 1);
    for (const char digit : text.substr(0, e)) {
      if (digit >= '0' && digit <= '9') units = 10 * units + static_cast<uint64_t>(digit - '0');
    }
    for (; units != 0 && units % 10 == 0; units /= 10) ++exponent;
  }

  /// Returns the m for which n times ten to the `power` is a multiple of this number just if m divides n. It is at most
  /// `UINT64_MAX`.
  uint64_t modulus(int power) const {
    uint64_t result = units;
    for (int i = exponent; i < power; ++i) result /= std::gcd(result, uint64_t{10});
    for (int i = power; i < exponent; ++i) result = result > UINT64_MAX / 10 ? UINT64_MAX : 10 * result;
    return result;
  }

  uint64_t units = 0;
  int exponent = 0;
};

/// The numbers from `low` to `high`.
struct Interval {
  double low = -HUGE_VAL, high = HUGE_VAL;
};

/// A reader of the keywords of one JSON Schema's parts, in the spellings of every draft. It refuses by keyword and
/// path.
class SchemaReader {
 public:
  SchemaReader(std::string_view text, WorkBudget& budget)
      : work(budget),
        languages(budget),
        document_(jinja::parse_json(text)),
        is_old_(document_.ignores_beside_references()) {
    work.spend(text.size());
  }

  WorkBudget& work;
  Languages languages;

  const Value& root() const { return document_.root(); }

  /// `reason` goes on after the keyword and its place.
  [[noreturn]] void refuse(const Value& schema, std::string_view keyword, std::string_view reason,
                           ErrorCode code = ErrorCode::unsupported) {
    throw Error(code, "the keyword '{}' at {} {}", keyword, document_.path_of(schema), reason);
  }
  void require(bool holds, const Value& schema, std::string_view keyword, std::string_view kind) {
    if (!holds) refuse(schema, keyword, fmt::format("must be {}", kind), ErrorCode::invalid_argument);
  }
  /// Calls `work`, and blames its failure on the keyword.
  template <class Work>
  auto blaming(const Value& schema, std::string_view keyword, const Work& body) {
    try {
      return body();
    } catch (const Error& error) {
      if (error.code() == ErrorCode::out_of_memory || std::string_view(error.what()).starts_with("the keyword")) throw;
      refuse(schema, keyword, fmt::format("cannot be enforced: {}", error.what()), error.code());
    }
  }

  /// Returns null if the keyword is absent.
  const Value* find(const Value& schema, std::string_view keyword) {
    const auto* members = schema.as<Pairs>();
    if (members == nullptr) return nullptr;
    work.spend(WorkBudget::step + 4 * members->size());
    const Value* value = jinja::find_name(*members, keyword);
    const bool counts =
        value == nullptr || !is_old_ || keyword == "$ref" || jinja::find_name(*members, "$ref") == nullptr;
    return counts ? value : nullptr;
  }

  template <class T>
  const T* get(const Value& schema, std::string_view keyword) {
    const Value* value = find(schema, keyword);
    require(value == nullptr || value->is<T>(), schema, keyword,
            std::same_as<T, List>    ? "a list"
            : std::same_as<T, Pairs> ? "an object"
                                     : "a string");
    return value != nullptr ? value->as<T>() : nullptr;
  }
  /// Returns a list's items, or an object's members. An absent keyword has none.
  template <class T = List>
  std::span<const typename T::value_type> each(const Value& schema, std::string_view keyword) {
    const T* all = get<T>(schema, keyword);
    if (all == nullptr) return {};
    work.spend(8 * all->size());
    return *all;
  }

  /// Returns null unless the keyword is there and is a schema.
  const Value* subschema(const Value& schema, std::string_view keyword) {
    const Value* value = find(schema, keyword);
    require(value == nullptr || is_schema(*value), schema, keyword, "a schema");
    return value;
  }
  static bool is_schema(const Value& value) { return value.is<Pairs>() || value.is<bool>(); }

  /// Returns null if there is no `$ref`.
  const Value* target(const Value& schema) {
    const auto* uri = get<std::string>(schema, "$ref");
    if (uri == nullptr) return nullptr;
    const auto [known, fresh] = targets_.try_emplace(uri);
    if (fresh) known->second = document_.find(*uri, &schema);
    if (known->second != nullptr && is_schema(*known->second)) return known->second;
    if (uri->starts_with('#'))
      refuse(schema, "$ref", fmt::format("leads nowhere: '{}'", *uri), ErrorCode::invalid_argument);
    refuse(schema, "$ref", fmt::format("is supported within the schema only, not as '{}'", *uri));
  }

  Types types(const Value& schema) {
    const Value* names = find(schema, "type");
    if (names == nullptr) return all_types;
    Types all = 0;
    for (const Value& name : as_list(*names)) {
      const Types type = name.is<std::string>() ? type_named(name.text()) : 0;
      if (type == 0) require(false, schema, "type", fmt::format("a JSON type, not '{}'", jinja::to_text(name)));
      all |= type;
    }
    require(all != 0, schema, "type", "at least one type");
    return all;
  }

  /// Returns the values of `const`, or else those of `enum`.
  std::optional<std::span<const Value>> listed(const Value& schema) {
    if (const Value* only = find(schema, "const")) return std::span(only, 1);
    return find(schema, "enum") != nullptr ? std::optional(each(schema, "enum")) : std::nullopt;
  }

  // Numbers and strings

  std::optional<double> number(const Value& schema, std::string_view keyword) {
    const Value* value = find(schema, keyword);
    require(value == nullptr || value->is<int64_t>() || value->is<double>(), schema, keyword, "a number");
    return value != nullptr ? std::optional(value->number()) : std::nullopt;
  }

  Interval interval(const Value& schema) {
    return {bound(schema, "minimum", "exclusiveMinimum", -HUGE_VAL),
            bound(schema, "maximum", "exclusiveMaximum", HUGE_VAL)};
  }

  std::optional<Decimal> divisor(const Value& schema) {
    const std::string_view keyword = find(schema, "multipleOf") != nullptr ? "multipleOf" : "divisibleBy";
    const std::optional<double> given = number(schema, keyword);
    require(given.value_or(1) > 0, schema, keyword, "above 0");
    return given ? std::optional(Decimal(*find(schema, keyword))) : std::nullopt;
  }

  /// `noun` is "Length", "Items" or "Properties".
  Lengths lengths(const Value& schema, const std::string& noun) {
    return {count(schema, "min" + noun).value_or(0), count(schema, "max" + noun).value_or(unbounded)};
  }

  std::optional<size_t> count(const Value& schema, const std::string& keyword) {
    const std::optional<double> value = number(schema, keyword);
    if (!value) return std::nullopt;
    require(*value >= 0 && *value == std::floor(*value), schema, keyword, "a count");
    return static_cast<size_t>(std::min(*value, 0x1p53));
  }

  /// See `RegexParser` for `widely`.
  Language pattern(const Value& schema, bool widely = false) {
    const auto* text = get<std::string>(schema, "pattern");
    return text == nullptr ? Language::anything
                           : blaming(schema, "pattern", [&] { return languages.matching(*text, widely); });
  }

  /// An unknown format allows any text.
  Language format(const Value& schema) {
    const Value* name = find(schema, "format");
    if (name == nullptr || !name->is<std::string>()) return Language::anything;
    const auto [known, fresh] = formats_.try_emplace(name->text(), Language::anything);
    if (fresh) {
      work.spend(4096 * WorkBudget::step);
      known->second = languages.matching(format_pattern(name->text()));
    }
    return known->second;
  }

  // Arrays and objects

  /// Returns the schemas of an array's first items.
  std::span<const Value> leading_items(const Value& schema) {
    const Value* items = find(schema, "items");
    return each(schema, items != nullptr && items->is<List>() ? "items" : "prefixItems");
  }

  /// Returns null if the item may be anything.
  const Value* item(const Value& schema, size_t index) {
    if (const auto leading = leading_items(schema); index < leading.size()) return &leading[index];
    const Value* items = find(schema, "items");
    return subschema(schema, items != nullptr && items->is<List>() ? "additionalItems" : "items");
  }

  bool wants_unique_items(const Value& schema) {
    const Value* unique = find(schema, "uniqueItems");
    return unique != nullptr && unique->truth();
  }

  /// In draft 3, a property says itself that it is required.
  std::vector<std::string> required(const Value& schema) {
    const Value* names = find(schema, "required");
    std::vector<std::string> all;
    if (names != nullptr && !names->is<bool>()) all = strings(schema, "required", *names);
    for (const auto& [name, property] : each<Pairs>(schema, "properties")) {
      const Value* own = find(property, "required");
      if (own != nullptr && own->is<bool>() && own->truth()) all.push_back(name.text());
    }
    return all;
  }

  Language name_pattern(const Value& schema, const Value& pattern, bool widely) {
    return blaming(schema, "patternProperties", [&] { return languages.matching(pattern.text(), widely); });
  }

  /// Returns the schemas that apply to a member. Where engines disagree on a pattern, `strictly` takes both sides, and
  /// otherwise neither is taken.
  List member(const Value& schema, std::string_view name, bool strictly = true) {
    List all;
    if (const auto* properties = get<Pairs>(schema, "properties")) {
      work.spend(4 * properties->size());
      if (const Value* own = jinja::find_name(*properties, name)) all.push_back(*own);
    }
    bool is_additional = all.empty();
    for (const auto& [pattern, applied] : each<Pairs>(schema, "patternProperties")) {
      if (languages.contains(name_pattern(schema, pattern, strictly), name)) all.push_back(applied);
      is_additional = is_additional && !languages.contains(name_pattern(schema, pattern, !strictly), name);
    }
    const Value* others = is_additional ? subschema(schema, "additionalProperties") : nullptr;
    if (others != nullptr) all.push_back(*others);
    return all;
  }

  /// Returns the members' names on which something depends, each with the schema that then holds for the object.
  Pairs dependencies(const Value& schema) {
    Pairs all;
    for (const std::string_view keyword : {"dependencies", "dependentRequired", "dependentSchemas"}) {
      for (const auto& [name, needs] : each<Pairs>(schema, keyword)) {
        if (!is_schema(needs)) strings(schema, keyword, needs);
        all.emplace_back(name, is_schema(needs) ? needs : Pairs{{std::string("required"), needs}});
      }
    }
    return all;
  }

  /// Returns an assertion about values of these types that tfx cannot follow, if the schema has one.
  std::optional<std::string_view> unknown_assertion(const Value& schema, Types types) {
    constexpr std::pair<std::string_view, Types> keywords[]{
        {"$dynamicRef", all_types}, {"$recursiveRef", all_types},     {"extends", all_types},
        {"disallow", all_types},    {"unevaluatedItems", array_type}, {"unevaluatedProperties", object_type}};
    for (const auto& [keyword, about] : keywords) {
      const Value* value = (about & types) != 0 ? find(schema, keyword) : nullptr;
      if (value != nullptr && !(value->is<bool>() && value->truth())) return keyword;
    }
    return std::nullopt;
  }

 private:
  /// In draft 4, the exclusive keyword is a flag beside the other.
  double bound(const Value& schema, std::string_view inclusive, std::string_view exclusive, double none) {
    const double plain = number(schema, inclusive).value_or(none);
    const Value* strict = find(schema, exclusive);
    if (strict == nullptr || (strict->is<bool>() && (!strict->truth() || plain == none))) return plain;
    const double inner = std::nextafter(strict->is<bool>() ? plain : number(schema, exclusive).value_or(none), -none);
    return none < 0 ? std::max(plain, inner) : std::min(plain, inner);
  }

  std::vector<std::string> strings(const Value& schema, std::string_view keyword, const Value& list) {
    std::vector<std::string> all;
    for (const Value& name : as_list(list)) {
      require(name.is<std::string>(), schema, keyword, "a list of strings");
      work.spend(WorkBudget::step + name.bytes());
      all.push_back(name.text());
    }
    return all;
  }

  SchemaDocument document_;
  bool is_old_;
  std::map<const std::string*, const Value*> targets_;
  std::map<std::string, Language> formats_;
};

}  // namespace tfx::detail::grammar
