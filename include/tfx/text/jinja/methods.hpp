#pragma once

// The methods of strings and mappings. Changes of case affect ASCII letters only.

#include <set>

#include "tfx/text/jinja/operators.hpp"
#include "tfx/text/jinja/signatures.hpp"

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
inline List split(std::string_view text, const Value& separator, int64_t limit, WorkBudget& work) {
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

inline Value split_from_right(const Value& text, const Value& separator, int64_t limit, WorkBudget& work) {
  const auto reversed = [&](const Value& value) { return slice(value, {}, {}, int64_t{-1}, work); };
  List parts = split(reversed(text).text(), separator.is_absent() ? separator : reversed(separator), limit, work);
  std::ranges::transform(parts, parts.begin(), reversed);
  return reversed(std::move(parts));
}

inline List split_lines(std::string_view text, bool keep_ends, WorkBudget& work) {
  constexpr std::u32string_view breaks = U"\n\r\v\f\x1C\x1D\x1E\x85\u2028\u2029";
  List lines;
  while (!text.empty()) {
    check_size(lines.size() * sizeof(Value));
    work.spend(allocation_work);
    const std::string_view rest =
        strip_left(text, [&](char32_t code) { return breaks.find(code) == std::u32string_view::npos; });
    const size_t size = text.size() - rest.size();
    const size_t end = size + (rest.empty() ? 0 : rest.starts_with("\r\n") ? 2 : first_char(rest).length);
    lines.emplace_back(text.substr(0, keep_ends ? end : size));
    text.remove_prefix(end);
  }
  return lines;
}

inline Value replace(std::string_view text, const Value& old, std::string_view with, int64_t limit, WorkBudget& work) {
  if (old.is_absent()) old.refuse("a string");
  return join(split(text, old, limit, work), with);
}

inline size_t find_last(const std::string& text, const std::string& part) {
  const size_t from_end = find_text(std::string(text.rbegin(), text.rend()), std::string(part.rbegin(), part.rend()));
  return from_end == std::string::npos ? from_end : text.size() - from_end - part.size();
}

constexpr bool is_letter(char c) { return (c | 0x20) >= 'a' && (c | 0x20) <= 'z'; }

/// `upper(the text before it)` says whether a letter becomes a capital.
template <class Upper>
std::string recase(std::string text, const Upper& upper) {
  for (size_t i = 0; i < text.size(); ++i) {
    char& c = text[i];
    if (is_letter(c)) c = static_cast<char>(upper(std::string_view(text).substr(0, i)) ? c & ~0x20 : c | 0x20);
  }
  return text;
}

/// The methods that look for something between a `start` and an `end`.
inline Value search(const Value& whole, std::string_view name, const Arguments& arguments) {
  WorkBudget& work = arguments.work;
  const Value part = arguments.get(0, ""), start = arguments.get(1, ""), end = arguments.get(2, "");
  int64_t first = 0;
  bool backwards = false;  // Such a range does not even hold the empty string.
  Value range = whole;
  if (arguments.positional.size() > 1) {
    const auto size = static_cast<int64_t>(length(whole));
    const auto index = [&](const Value& given, int64_t fallback) {
      return given.is_absent() ? fallback : std::max<int64_t>(given.integer() + (given.integer() < 0 ? size : 0), 0);
    };
    first = index(start, 0);
    backwards = first > std::min(index(end, size), size);
    range = slice(whole, start, end, {}, work);
  }
  const std::string& text = range.text();
  if (name == "startswith" || name == "endswith") {
    work.spend(part.bytes());
    return !backwards && std::ranges::any_of(part.is<List>() ? *part.as<List>() : List{part}, [&](const Value& each) {
      return name == "startswith" ? text.starts_with(each.text()) : text.ends_with(each.text());
    });
  }
  if (backwards) return int64_t{name == "count" ? 0 : -1};
  if (name == "count") return part.text().empty() ? length(range) + 1 : split(text, part, -1, work).size() - 1;
  const size_t at = name == "find" ? find_text(text, part.text()) : find_last(text, part.text());
  return at == std::string::npos ? -1 : first + static_cast<int64_t>(length(text.substr(0, at)));
}

/// Implements `format.format(...)` for {}, {0} and {name}.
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

inline Value string_method(const Value& object, std::string_view name, const Arguments& arguments) {
  const std::string& text = object.text();
  const Value first = arguments.get(0, "sep");
  WorkBudget& work = arguments.work;
  if (name == "strip" || name == "lstrip" || name == "rstrip") {
    return strip(text, first, name != "rstrip", name != "lstrip");
  }
  if (name == "split") return split(text, first, arguments.get(1, "maxsplit", int64_t{-1}).integer(), work);
  if (name == "rsplit")
    return split_from_right(object, first, arguments.get(1, "maxsplit", int64_t{-1}).integer(), work);
  if (name == "splitlines") return split_lines(text, arguments.get(0, "keepends").truth(), work);
  if (name == "removeprefix") return text.substr(text.starts_with(first.text()) ? first.bytes() : 0);
  if (name == "removesuffix") return text.substr(0, text.size() - (text.ends_with(first.text()) ? first.bytes() : 0));
  if (name == "replace") {
    return replace(text, first, arguments.get(1, "").text(), arguments.get(2, "count", int64_t{-1}).integer(), work);
  }
  if (name == "join") return join(iterate(first, work), text);
  if (name == "format") return format_fields(text, arguments);
  if (name == "isdigit") return !text.empty() && text.find_first_not_of("0123456789") == std::string::npos;
  if (name == "upper" || name == "lower") return recase(text, [&](std::string_view) { return name == "upper"; });
  if (name == "capitalize") return recase(text, [](std::string_view before) { return before.empty(); });
  if (name == "title") {
    return recase(text, [](std::string_view before) { return before.empty() || !is_letter(before.back()); });
  }
  return search(object, name, arguments);
}

inline Value mapping_method(const Pairs& pairs, std::string_view name, const Arguments& arguments) {
  if (name == "get") {
    const Value* found = find(pairs, arguments.get(0, ""), arguments.work);
    return found != nullptr ? *found : arguments.get(1, "", Null{});
  }
  arguments.work.spend(allocation_work * pairs.size());
  List items;
  for (const auto& [key, value] : pairs) {
    items.push_back(name == "keys" ? key : name == "values" ? value : Value(List{key, value}, true));
  }
  return items;
}

/// Returns nothing if the object has no such method. Methods that would change it do not exist, as in transformers'
/// sandbox.
inline std::optional<Value> call_method(const Value& object, std::string_view name, const Arguments& arguments) {
  if (object.is<std::string>() && admit(string_signatures, name, arguments))
    return string_method(object, name, arguments);
  if (object.is<Pairs>() && admit(mapping_signatures, name, arguments)) {
    return mapping_method(*object.as<Pairs>(), name, arguments);
  }
  return std::nullopt;
}

}  // namespace tfx::detail::jinja
