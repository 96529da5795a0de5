#pragma once

// Jinja's tests and filters, with transformers' own `tojson`.

#include <charconv>
#include <map>

#include "tfx/text/jinja/methods.hpp"

namespace tfx::detail::jinja {

inline bool apply_test(std::string_view name, const Value& value, const Arguments& arguments) {
  if (name == "defined" || name == "undefined") return value.is<Undefined>() == (name == "undefined");
  if (name == "true" || name == "false") return value.is<bool>() && value.truth() == (name == "true");
  if (name == "none") return value.is<Null>();
  if (name == "boolean") return value.is<bool>();
  if (name == "integer") return value.is<int64_t>();
  if (name == "float") return value.is<double>();
  if (name == "number") return value.is_number();
  if (name == "string") return value.is<std::string>();
  if (name == "mapping") return value.is<Pairs>();
  if (name == "callable") return value.is<Function>();
  if (name == "iterable" || name == "sequence") {
    return value.is<List>() || value.is<Pairs>() || value.is<std::string>() || value.is<Undefined>();
  }
  if (name == "odd" || name == "even") return (value.integer() % 2 != 0) == (name == "odd");
  const Value other = arguments.get(0, "other");
  if (name == "divisibleby") return !arithmetic("%", value, other).truth();
  if (name == "sameas") return value.type() == other.type() && equal(value, other, arguments.work);
  static const std::map<std::string_view, std::string_view> comparisons{
      {"==", "=="}, {"eq", "=="},      {"equalto", "=="}, {"!=", "!="}, {"ne", "!="},         {"<", "<"},
      {"lt", "<"},  {"lessthan", "<"}, {">", ">"},        {"gt", ">"},  {"greaterthan", ">"}, {"<=", "<="},
      {"le", "<="}, {">=", ">="},      {"ge", ">="},      {"in", "in"}};
  const auto comparison = comparisons.find(name);
  if (comparison == comparisons.end()) fail("there is no test '{}'", name);
  return apply_operator(comparison->second, value, other, arguments.work).truth();
}

/// `item.a.b`, for the path "a.b"; without a path, the item itself.
inline Value attribute_of(Value item, const Value& path, Allowance& work) {
  if (path.is_absent()) return item;
  work.spend(path.bytes());
  for (const Value& part : path.is<std::string>() ? split(path.text(), std::string("."), -1, work) : List{path}) {
    item = subscript(item, part, work);
  }
  return item;
}

inline std::string indentation(const Value& width, Allowance& work) {
  return to_text(width.is<std::string>() ? width : repeat(std::string(" "), width.integer()), work);
}

inline Value to_json(const Value& value, const Arguments& arguments) {
  PrintStyle style{.json = true,
                   .ascii = arguments.get(0, "ensure_ascii").truth(),
                   .sort_keys = arguments.get(3, "sort_keys").truth()};
  if (const Value indent = arguments.get(1, "indent"); !indent.is_absent()) {
    style.indent = indentation(indent, arguments.work);
    style.comma = ",";
  }
  if (const Value separators = arguments.get(2, "separators"); !separators.is_absent()) {
    arguments.work.spend(separators.bytes());
    style.comma = subscript(separators, int64_t{0}, arguments.work).text();
    style.colon = subscript(separators, int64_t{1}, arguments.work).text();
  }
  return Printer(std::move(style)).print(value);
}

inline Value indent_lines(const std::string& text, const Arguments& arguments) {
  const std::string prefix = indentation(arguments.get(0, "width", int64_t{4}), arguments.work);
  const List lines = split(text, std::string("\n"), -1, arguments.work);
  std::string result;
  for (const Value& line : lines) {
    const bool first = &line == lines.data();
    if (!first) result += '\n';
    if (first ? arguments.get(1, "first").truth() : line.truth() || arguments.get(2, "blank").truth()) result += prefix;
    check_size((result += line.text()).size());
  }
  return result;
}

inline std::optional<double> to_number(const Value& value) {
  if (value.is_number()) return value.number();
  if (!value.is<std::string>()) return std::nullopt;
  const std::string_view text = strip_left(strip_right(value.text()));
  double number = 0;
  const auto parsed = std::from_chars(text.data(), text.data() + text.size(), number);
  return parsed.ec == std::errc{} && parsed.ptr == text.data() + text.size() ? std::optional(number) : std::nullopt;
}

inline std::optional<Value> scalar_filter(std::string_view name, const Value& value, const Arguments& arguments) {
  if (name == "tojson") return to_json(value, arguments);
  if (name == "string" || name == "safe") return to_text(value, arguments.work);
  if (name == "trim") return strip(to_text(value, arguments.work), arguments.get(0, "chars"), true, true);
  if (name == "indent") return indent_lines(value.text(), arguments);
  if (name == "format") return interpolate(to_text(value, arguments.work), arguments.positional);
  if (name == "upper" || name == "lower" || name == "capitalize" || name == "title" || name == "replace") {
    return string_method(to_text(value, arguments.work), name, arguments);
  }
  if (name == "default" || name == "d") {
    const bool missing = value.is<Undefined>() || (arguments.get(1, "boolean").truth() && !value.truth());
    return missing ? arguments.get(0, "default_value", std::string()) : value;
  }
  if (name == "escape" || name == "e") {
    std::string text = to_text(value, arguments.work);
    for (const auto& [from, to] :
         {std::pair{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"'", "&#39;"}, {"\"", "&#34;"}}) {
      check_size((text = replace_all(text, from, to)).size());
    }
    return text;
  }
  if (name == "abs") return value.number() < 0 ? arithmetic("-", int64_t{0}, value) : value;
  if (name == "float") return to_number(value).value_or(arguments.get(0, "default", 0.0).number());
  if (name == "int") {
    const std::optional<double> number = to_number(value);
    return number && std::abs(*number) < 0x1p63 ? Value(static_cast<int64_t>(*number))
                                                : arguments.get(0, "default", int64_t{0});
  }
  if (name == "round") {
    const double scale = std::pow(10, arguments.get(0, "precision", int64_t{0}).number());
    return value.is<double>() ? Value(std::nearbyint(value.number() * scale) / scale) : value;
  }
  return std::nullopt;
}

/// select, reject, selectattr and rejectattr.
inline Value select_items(std::string_view name, const Value& value, const Arguments& arguments) {
  const size_t skipped = name.ends_with("attr") ? 1 : 0;
  const Value path = skipped > 0 ? arguments.get(0, "") : Value(), test = arguments.get(skipped, "");
  const Arguments rest = arguments.from(skipped + 1);
  List items = value.truth() ? iterate(value, arguments.work) : List{};
  std::erase_if(items, [&](const Value& item) {
    const Value subject = attribute_of(item, path, arguments.work);
    return (test.is<Undefined>() ? subject.truth() : apply_test(test.text(), subject, rest)) !=
           name.starts_with("select");
  });
  return items;
}

/// sort, dictsort, unique, min and max, which ignore case unless told otherwise.
inline Value order_items(std::string_view name, const Value& value, const Arguments& arguments) {
  const bool by_pair = name == "dictsort";
  if (by_pair && !value.is<Pairs>()) value.refuse("a mapping");
  const Value path = by_pair ? Value(int64_t{to_text(arguments.get(1, "by"), arguments.work) == "value"})
                             : arguments.get(name == "sort" ? 2 : 1, "attribute");
  const bool cased = arguments.get(name == "sort" ? 1 : 0, "case_sensitive").truth();
  Pairs keyed;
  for (const Value& item :
       iterate(by_pair ? call_method(value, "items", arguments).value_or(Value()) : value, arguments.work)) {
    const Value key = attribute_of(item, path, arguments.work);
    arguments.work.spend(allocation_work + key.bytes());
    keyed.emplace_back(key.is<std::string>() && !cased ? recase(key.text(), [](char) { return false; }) : key, item);
  }
  List items;
  if (name == "unique") {
    std::map<std::string, bool> seen;
    for (const auto& [key, item] : keyed) {
      if (!std::exchange(seen[Printer({}).print(key)], true)) items.push_back(item);
    }
    return items;
  }
  const bool descending = name == "max" || (name != "min" && arguments.get(by_pair ? 2 : 0, "reverse").truth());
  std::ranges::stable_sort(keyed, [&](const auto& a, const auto& b) {
    return descending ? less(b.first, a.first, arguments.work) : less(a.first, b.first, arguments.work);
  });
  for (const auto& pair : keyed) items.push_back(pair.second);
  return name == "min" || name == "max" ? subscript(std::move(items), int64_t{0}, arguments.work) : std::move(items);
}

inline Value apply_filter(std::string_view name, const Value& value, const Arguments& arguments) {
  if (value.is<std::string>()) arguments.work.spend(value.bytes());
  if (std::optional<Value> result = scalar_filter(name, value, arguments)) return *std::move(result);
  if (name == "length" || name == "count") return length(value);
  if (name == "list") return iterate(value, arguments.work);
  if (name == "first" || name == "last") {
    const Value items = value.is<List>() ? value : iterate(value, arguments.work);
    return subscript(items, int64_t{name == "first" ? 0 : -1}, arguments.work);
  }
  if (name == "reverse")
    return slice(value.is<std::string>() ? value : iterate(value, arguments.work), {}, {}, int64_t{-1}, arguments.work);
  if (name == "select" || name == "reject" || name == "selectattr" || name == "rejectattr") {
    return select_items(name, value, arguments);
  }
  if (name == "sort" || name == "dictsort" || name == "unique" || name == "min" || name == "max") {
    return order_items(name, value, arguments);
  }
  if (name == "items") {
    if (!value.is<Pairs>() && !value.is<Undefined>()) value.refuse("a mapping");
    return call_method(value, "items", arguments).value_or(List{});
  }
  if (name != "map" && name != "join" && name != "sum") fail("there is no filter '{}'", name);

  List items = name != "map" || value.truth() ? iterate(value, arguments.work) : List{};
  const bool maps_filter = name == "map" && !arguments.positional.empty();
  if (maps_filter && arguments.positional[0].text() == "map") fail("'map' cannot apply itself");
  const Value path = arguments.get(name == "join" ? 1 : 0, "attribute");
  const Arguments rest = arguments.from(1);
  size_t made = 0;
  for (Value& item : items) {
    item = maps_filter ? apply_filter(path.text(), item, rest) : attribute_of(item, path, arguments.work);
    if (item.is<Undefined>()) item = arguments.get(SIZE_MAX, "default");
    if (maps_filter) arguments.work.spend(allocation_work + item.bytes());
    check_size(made += item.bytes());
  }
  if (name == "map") return items;
  if (name == "join") return join(items, to_text(arguments.get(0, "d"), arguments.work));
  Value total = arguments.get(1, "start", int64_t{0});
  for (const Value& item : items) total = arithmetic("+", total, item);
  return total;
}

}  // namespace tfx::detail::jinja
