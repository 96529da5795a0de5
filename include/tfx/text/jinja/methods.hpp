#pragma once

// The methods of strings and mappings. Changes of case affect ASCII letters only.

#include <set>

#include "tfx/text/jinja/operators.hpp"

namespace tfx::detail::jinja {

inline Value strip(std::string_view text, const Value& characters, bool left, bool right) {
  std::set<char32_t> codes;
  strip_left(characters.is_absent() ? std::string_view() : characters.text(), [&](char32_t code) {
    codes.insert(code);
    return true;
  });
  const auto drop = [&](char32_t code) { return characters.is_absent() ? is_space(code) : codes.contains(code); };
  if (left) text = strip_left(text, drop);
  return right ? strip_right(text, drop) : text;
}

/// A negative `limit` means none.
inline List split(std::string_view text, const Value& separator, int64_t limit, Allowance& work) {
  const bool by_space = separator.is_absent();
  if (!by_space && separator.text().empty()) fail("the separator is empty");
  List parts;
  for (; limit != 0; --limit) {
    check_size(parts.size() * sizeof(Value));
    work.spend(allocation_work);
    if (by_space) text = strip_left(text);
    const size_t at = by_space ? text.size() - strip_left(text, [](char32_t code) { return !is_space(code); }).size()
                               : find_text(text, separator.text());
    if (at >= text.size()) break;
    parts.emplace_back(text.substr(0, at));
    text.remove_prefix(at + (by_space ? 0 : separator.bytes()));
  }
  if (by_space) text = strip_left(text);
  if (!by_space || !text.empty()) parts.emplace_back(text);
  return parts;
}

inline std::string join(const List& items, std::string_view separator) {
  std::string text;
  for (const Value& item : items) {
    if (&item != items.data()) text += separator;
    check_size((text += to_text(item)).size());
  }
  return text;
}

inline Value split_from_right(const std::string& text, const Value& separator, int64_t limit, Allowance& work) {
  List parts = split(text, separator, -1, work);
  if (limit < 0 || std::cmp_less_equal(parts.size() - 1, limit) || parts.empty()) return parts;
  const auto kept = parts.end() - limit;
  parts[0] = join({parts.begin(), kept}, separator.is_absent() ? " " : separator.text());
  parts.erase(parts.begin() + 1, kept);
  return parts;
}

inline size_t find_last(const std::string& text, const std::string& part) {
  const size_t from_end = find_text(std::string(text.rbegin(), text.rend()), std::string(part.rbegin(), part.rend()));
  return from_end == std::string::npos ? from_end : text.size() - from_end - part.size();
}

/// `upper(previous character)` says whether a letter becomes a capital; the first has '\0' before it.
template <class Upper>
std::string recase(std::string text, const Upper& upper) {
  char previous = '\0';
  for (char& c : text) {
    const bool letter = (c | 0x20) >= 'a' && (c | 0x20) <= 'z';
    if (letter) c = static_cast<char>(upper(previous) ? c & ~0x20 : c | 0x20);
    previous = letter ? 'a' : ' ';
  }
  return text;
}

/// `format.format(...)`, for {}, {0} and {name}.
inline Value format_fields(std::string_view format, const Arguments& arguments) {
  std::string text;
  size_t automatic = 0;
  for (size_t i = 0; i < format.size(); ++i) {
    const bool doubled = (format[i] == '{' || format[i] == '}') && format.substr(i + 1).starts_with(format[i]);
    if (doubled || format[i] != '{') {
      text += format[doubled ? i++ : i];
      continue;
    }
    const std::string_view field = format.substr(i + 1, format.find('}', i) - i - 1);
    const size_t index = field.empty()                          ? automatic++
                         : field.size() == 1 && field[0] <= '9' ? static_cast<size_t>(field[0] - '0')
                                                                : SIZE_MAX;
    const Value value = arguments.get(index, field);
    if (value.is<Undefined>()) fail("cannot format the field '{{{}}}'", field);
    check_size((text += to_text(value)).size());
    i += field.size() + 1;
  }
  return text;
}

inline std::optional<Value> string_method(const std::string& text, std::string_view name, const Arguments& arguments) {
  const Value first = arguments.get(0, "sep");
  Allowance& work = arguments.work;
  if (name == "strip" || name == "lstrip" || name == "rstrip") {
    return strip(text, first, name != "rstrip", name != "lstrip");
  }
  if (name == "split") return split(text, first, arguments.get(1, "maxsplit", int64_t{-1}).integer(), work);
  if (name == "rsplit") return split_from_right(text, first, arguments.get(1, "maxsplit", int64_t{-1}).integer(), work);
  if (name == "splitlines") {
    List lines = split(replace_all(text, "\r\n", "\n"), std::string("\n"), -1, work);
    if (!lines.back().truth()) lines.pop_back();
    return lines;
  }
  if (name == "startswith" || name == "endswith") {
    work.spend(first.bytes());
    return std::ranges::any_of(first.is<List>() ? *first.as<List>() : List{first}, [&](const Value& part) {
      return name == "startswith" ? text.starts_with(part.text()) : text.ends_with(part.text());
    });
  }
  if (name == "removeprefix") return text.substr(text.starts_with(first.text()) ? first.bytes() : 0);
  if (name == "removesuffix") return text.substr(0, text.size() - (text.ends_with(first.text()) ? first.bytes() : 0));
  if (name == "replace") {
    return join(split(text, first, arguments.get(2, "count", int64_t{-1}).integer(), work),
                arguments.get(1, "new").text());
  }
  if (name == "count") return split(text, first, -1, work).size() - 1;
  if (name == "find" || name == "rfind") {
    const size_t at = name == "find" ? find_text(text, first.text()) : find_last(text, first.text());
    return at == std::string::npos ? Value(int64_t{-1}) : Value(length(text.substr(0, at)));
  }
  if (name == "join") return join(iterate(first, work), text);
  if (name == "format") return format_fields(text, arguments);
  if (name == "isdigit") return !text.empty() && text.find_first_not_of("0123456789") == std::string::npos;
  if (name == "upper" || name == "lower") return recase(text, [&](char) { return name == "upper"; });
  if (name == "capitalize") return recase(text, [](char previous) { return previous == '\0'; });
  if (name == "title") return recase(text, [](char previous) { return previous != 'a'; });
  return std::nullopt;
}

inline std::optional<Value> mapping_method(const Pairs& pairs, std::string_view name, const Arguments& arguments) {
  if (name == "get") {
    const Value* found = find(pairs, arguments.get(0, "key"), arguments.work);
    return found != nullptr ? *found : arguments.get(1, "default", Null{});
  }
  if (name != "items" && name != "keys" && name != "values") return std::nullopt;
  arguments.work.spend(allocation_work * pairs.size());
  List items;
  for (const auto& [key, value] : pairs) {
    items.push_back(name == "keys" ? key : name == "values" ? value : Value(List{key, value}, true));
  }
  return items;
}

/// Nothing, if the object has no such method. Methods that would change it do not exist, as in transformers' sandbox.
inline std::optional<Value> call_method(const Value& object, std::string_view name, const Arguments& arguments) {
  if (object.is<std::string>()) return string_method(object.text(), name, arguments);
  if (const auto* pairs = object.as<Pairs>()) return mapping_method(*pairs, name, arguments);
  return std::nullopt;
}

}  // namespace tfx::detail::jinja
