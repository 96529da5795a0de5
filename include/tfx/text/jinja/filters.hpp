#pragma once

// Jinja's tests and filters, with transformers' own `tojson`.

#include <map>

#include "tfx/text/jinja/methods.hpp"
#include "tfx/text/jinja/numbers.hpp"

namespace tfx::detail::jinja {

inline bool apply_test(std::string_view name, const Value& value, const Arguments& arguments) {
  if (!admit(test_signatures, name, arguments)) fail("there is no test '{}'", name);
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
  const Value other = arguments.positional.empty() ? arguments.named[0].second : arguments.get(0, "");
  if (name == "divisibleby") return !arithmetic("%", value, other).truth();
  if (name == "sameas") return value.type() == other.type() && equal(value, other, arguments.work);
  static const std::map<std::string_view, std::string_view> comparisons{
      {"==", "=="}, {"eq", "=="},      {"equalto", "=="}, {"!=", "!="}, {"ne", "!="},         {"<", "<"},
      {"lt", "<"},  {"lessthan", "<"}, {">", ">"},        {"gt", ">"},  {"greaterthan", ">"}, {"<=", "<="},
      {"le", "<="}, {">=", ">="},      {"ge", ">="},      {"in", "in"}};
  return apply_operator(comparisons.at(name), value, other, arguments.work).truth();
}

/// Returns `item.a[0]` for the path "a.0", and the item itself without a path. `fallback` stands in for a step that is
/// undefined.
inline Value attribute_of(Value item, const Value& path, WorkBudget& work, const Value& fallback = {}) {
  if (path.is_absent()) return item;
  work.spend(path.bytes());
  for (const Value& part : path.is<std::string>() ? split(path.text(), std::string("."), -1, work) : List{path}) {
    const bool is_index = part.is<std::string>() && string_method(part, "isdigit", {work}).truth();
    item = subscript(item, is_index ? Value(*to_integer(part, 10)) : part, work);
    if (item.is<Undefined>() && !fallback.is_absent()) item = fallback;
  }
  return item;
}

inline std::string indentation(const Value& width, WorkBudget& work) {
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
    if (length(separators) != 2) fail("'tojson' needs two separators");
    style.comma = subscript(separators, int64_t{0}, arguments.work).text();
    style.colon = subscript(separators, int64_t{1}, arguments.work).text();
  }
  return Printer(std::move(style)).print(value);
}

inline Value indent_lines(const std::string& text, const Arguments& arguments) {
  const std::string prefix = indentation(arguments.get(0, "width", int64_t{4}), arguments.work);
  const List lines = split_lines(text + '\n', false, arguments.work);
  std::string result;
  for (const Value& line : lines) {
    const bool first = &line == lines.data();
    if (!first) result += '\n';
    if (first ? arguments.get(1, "first").truth() : line.truth() || arguments.get(2, "blank").truth()) result += prefix;
    check_size((result += line.text()).size());
  }
  return result;
}

inline std::optional<Value> scalar_filter(std::string_view name, const Value& value, const Arguments& arguments) {
  if (name == "tojson") return to_json(value, arguments);
  if (name == "string" || name == "safe") return to_text(value, arguments.work);
  if (name == "trim") return strip(to_text(value, arguments.work), arguments.get(0, "chars"), true, true);
  if (name == "indent") return indent_lines(value.text(), arguments);
  if (name == "format") return interpolate(to_text(value, arguments.work), arguments.positional);
  if (name == "upper" || name == "lower" || name == "capitalize") {
    return string_method(to_text(value, arguments.work), name, arguments);
  }
  if (name == "title") {  // Its words are not those of the method.
    return recase(to_text(value, arguments.work), [](std::string_view before) {
      return before.empty() || std::string_view("-({[< \t\n\r\v\f").find(before.back()) != std::string_view::npos;
    });
  }
  if (name == "replace") {
    const Value count = arguments.get(2, "count");
    return replace(to_text(value, arguments.work), to_text(arguments.get(0, "old"), arguments.work),
                   to_text(arguments.get(1, "new"), arguments.work), count.is_absent() ? -1 : count.integer(),
                   arguments.work);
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
  if (name == "float") {
    const std::optional<double> number = to_float(value);
    return number ? Value(*number) : arguments.get(0, "default", 0.0);
  }
  if (name == "int") {
    const std::optional<int64_t> number = to_integer(value, arguments.get(1, "base", int64_t{10}).integer());
    return number ? Value(*number) : arguments.get(0, "default", int64_t{0});
  }
  if (name == "round") {
    return round_number(value, arguments.get(0, "precision", int64_t{0}).integer(),
                        arguments.get(1, "method", std::string("common")).text());
  }
  return std::nullopt;
}

/// Implements select, reject, selectattr and rejectattr.
inline Value select_items(std::string_view name, const Value& value, const Arguments& arguments) {
  const size_t skipped = name.ends_with("attr") ? 1 : 0;
  const Value path = skipped > 0 ? arguments.get(0, "") : Value(), test = arguments.get(skipped, "");
  const Arguments rest = arguments.from(skipped + 1);
  const bool by_truth = arguments.positional.size() == skipped;
  if (by_truth) check_arguments(name, {}, 0, rest);
  List items = value.truth() ? iterate(value, arguments.work) : List{};
  std::erase_if(items, [&](const Value& item) {
    const Value subject = attribute_of(item, path, arguments.work);
    return (by_truth ? subject.truth() : apply_test(test.text(), subject, rest)) != name.starts_with("select");
  });
  return items;
}

/// Implements sort, dictsort, unique, min and max, which ignore case unless told otherwise.
inline Value order_items(std::string_view name, const Value& value, const Arguments& arguments) {
  const bool by_pair = name == "dictsort";
  if (by_pair && !value.is<Pairs>()) value.refuse("a mapping");
  Value path = arguments.get(name == "sort" ? 2 : 1, "attribute");
  if (by_pair) {
    const Value by = arguments.get(1, "by", std::string("key"));
    if (by.text() != "key" && by.text() != "value") fail("'dictsort' sorts by 'key' or by 'value'");
    path = int64_t{by.text() == "value" ? 1 : 0};
  }
  const List paths =
      name == "sort" && path.is<std::string>() ? split(path.text(), std::string(","), -1, arguments.work) : List{path};
  const bool cased = arguments.get(name == "sort" ? 1 : 0, "case_sensitive").truth();
  Pairs keyed;
  for (const Value& item :
       iterate(by_pair ? mapping_method(*value.as<Pairs>(), "items", arguments) : value, arguments.work)) {
    List keys;
    for (const Value& each : paths) {
      const Value key = attribute_of(item, each, arguments.work);
      arguments.work.spend(allocation_work + key.bytes());
      keys.push_back(key.is<std::string>() && !cased ? string_method(key, "lower", {arguments.work}) : key);
    }
    keyed.emplace_back(std::move(keys), item);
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

inline Value apply_filter(std::string_view name, const Value& value, const Arguments& arguments);

/// Implements `map(filter, its arguments...)`, or `map(attribute=..., default=...)`.
inline Value map_items(const Value& value, const Arguments& arguments) {
  const bool by_attribute = arguments.positional.empty();
  if (by_attribute) check_arguments("map", std::array<std::string_view, 2>{"attribute", "default"}, 1, arguments);
  const Value how = arguments.get(0, "attribute"), fallback = arguments.get(1, "default");
  if (!by_attribute && how.text() == "map") fail("'map' cannot apply itself");
  const Arguments rest = arguments.from(1);
  List items = value.truth() ? iterate(value, arguments.work) : List{};
  size_t made = 0;
  for (Value& item : items) {
    item = by_attribute ? attribute_of(item, how, arguments.work, fallback) : apply_filter(how.text(), item, rest);
    if (!by_attribute) arguments.work.spend(allocation_work + item.bytes());
    check_size(made += item.bytes());
  }
  return items;
}

inline Value apply_filter(std::string_view name, const Value& value, const Arguments& arguments) {
  if (!admit(filter_signatures, name, arguments)) fail("there is no filter '{}'", name);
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
  if (name == "map") return map_items(value, arguments);

  List items = iterate(value, arguments.work);
  const Value path = arguments.get(name == "join" ? 1 : 0, "attribute");
  for (Value& item : items) item = attribute_of(item, path, arguments.work);
  if (name == "join") return join(items, to_text(arguments.get(0, "d"), arguments.work));
  Value total = arguments.get(1, "start", int64_t{0});
  if (!total.is_number() && !total.is<List>()) total.refuse("a number or a list");
  for (const Value& item : items) {
    arguments.work.spend(total.bytes());
    total = apply_operator("+", total, item, arguments.work);
  }
  return total;
}

}  // namespace tfx::detail::jinja
