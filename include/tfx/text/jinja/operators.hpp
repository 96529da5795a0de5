#pragma once

// Indexing, iteration and arithmetic, with Python's meanings.

#include "tfx/text/jinja/print.hpp"

namespace tfx::detail::jinja {

/// The offset of each character of `text`, then its size.
inline std::vector<uint32_t> character_offsets(std::string_view text) {
  std::vector<uint32_t> offsets{0};
  while (offsets.back() < text.size()) {
    offsets.push_back(offsets.back() + static_cast<uint32_t>(first_char(text.substr(offsets.back())).length));
  }
  return offsets;
}

/// The work that a new string or list counts as, however short it is.
inline constexpr size_t allocation_work = 4 * WorkBudget::step;

inline size_t length(const Value& value) {
  if (const auto* items = value.as<List>()) return items->size();
  if (const auto* pairs = value.as<Pairs>()) return pairs->size();
  if (value.is<Undefined>()) return 0;
  if (!value.is<std::string>()) value.refuse("a list");
  size_t count = 0;
  for (std::string_view rest = value.text(); !rest.empty(); rest.remove_prefix(first_char(rest).length)) ++count;
  return count;
}

/// Returns the items that a `for` loop visits.
inline List iterate(const Value& value, WorkBudget& work) {
  work.spend(length(value) * (value.is<std::string>() ? allocation_work : WorkBudget::step));
  if (const auto* items = value.as<List>()) return *items;
  List items;
  if (const auto* pairs = value.as<Pairs>()) {
    for (const auto& pair : *pairs) items.push_back(pair.first);
  } else if (value.is<std::string>()) {
    check_size(value.bytes() * sizeof(Value));
    for (std::string_view rest = value.text(); !rest.empty(); rest.remove_prefix(items.back().bytes())) {
      items.emplace_back(rest.substr(0, first_char(rest).length));
    }
  }
  return items;
}

inline Value slice(const Value& value, const Value& start, const Value& stop, const Value& step, WorkBudget& work) {
  if (!value.is<List>() && !value.is<std::string>()) value.refuse("a list or a string");
  if (value.is<std::string>()) work.spend(sizeof(uint32_t) * value.bytes());
  const auto size = static_cast<int64_t>(length(value));
  const int64_t stride = step.is_absent() ? 1 : std::clamp(step.integer(), -size - 1, size + 1);
  if (stride == 0) fail("the step of a slice is 0");
  const int64_t low = stride > 0 ? 0 : -1, high = size + low;
  const auto bound = [&](const Value& given, int64_t fallback) {
    return given.is_absent() ? fallback : std::clamp(given.integer() + (given.integer() < 0 ? size : 0), low, high);
  };
  const std::vector<uint32_t> offsets = character_offsets(value.is<List>() ? std::string_view() : value.text());
  List items;
  std::string text;
  for (int64_t i = bound(start, stride > 0 ? low : high), end = bound(stop, stride > 0 ? high : low);
       stride > 0 ? i < end : i > end; i += stride) {
    const auto at = static_cast<size_t>(i);
    if (const auto* all = value.as<List>()) {
      items.push_back((*all)[at]);
    } else {
      text.append(value.text(), offsets[at], offsets[at + 1] - offsets[at]);
    }
  }
  return value.is<List>() ? Value(std::move(items), value.is_tuple()) : Value(std::move(text));
}

/// Implements `object[key]` and `object.key`. What is missing is undefined, under `name`.
inline Value subscript(const Value& object, const Value& key, WorkBudget& work, std::string_view name = {}) {
  if (object.is<Undefined>()) object.refuse("an object");
  const Pairs* pairs = object.is<Namespace>() ? object.as<Namespace>()->fields : object.as<Pairs>();
  if (const Value* found = pairs != nullptr ? find(*pairs, key, work) : nullptr) return *found;
  if (key.is_integral() && (object.is<List>() || object.is<std::string>())) {
    if (object.is<std::string>()) work.spend(object.bytes());
    const auto size = static_cast<int64_t>(length(object));
    const int64_t index = key.integer() + (key.integer() < 0 ? size : 0);
    if (index >= 0 && index < size) {
      return object.is<List>() ? (*object.as<List>())[static_cast<size_t>(index)]
                               : slice(object, index, index + 1, {}, work);
    }
  }
  return Undefined{name};
}

inline bool contains(const Value& whole, const Value& part, WorkBudget& work) {
  if (whole.is<std::string>()) {
    work.spend(whole.bytes());
    return find_text(whole.text(), part.text()) != std::string::npos;
  }
  if (const auto* pairs = whole.as<Pairs>()) return find(*pairs, part, work) != nullptr;
  const auto* items = whole.as<List>();
  return length(whole) > 0 && std::ranges::any_of(*items, [&](const Value& item) { return equal(item, part, work); });
}

inline Value repeat(const Value& value, int64_t times) {
  const size_t count = value.bytes() == 0 ? 0 : static_cast<size_t>(std::clamp<int64_t>(times, 0, max_size + 1));
  check_size(count * value.bytes());
  List items;
  std::string text;
  for (size_t i = 0; i < count; ++i) {
    if (const auto* all = value.as<List>()) {
      items.insert(items.end(), all->begin(), all->end());
    } else {
      text += value.text();
    }
  }
  return value.is<List>() ? Value(std::move(items)) : Value(std::move(text));
}

inline Value arithmetic(std::string_view symbol, const Value& a, const Value& b) {
  const double x = a.number(), y = b.number();
  if (y == 0 && (symbol == "/" || symbol == "//" || symbol == "%")) fail("division by zero");
  if (symbol == "/") return x / y;
  const double result = symbol == "+"    ? x + y
                        : symbol == "-"  ? x - y
                        : symbol == "*"  ? x * y
                        : symbol == "**" ? std::pow(x, y)
                        : symbol == "//" ? std::floor(x / y)
                                         : x - y * std::floor(x / y);
  if (!a.is_integral() || !b.is_integral() || (symbol == "**" && y < 0)) return result;
  if (std::max({std::abs(x), std::abs(y), std::abs(result)}) >= 0x1p53) {
    fail("an integer is too large");  // Below that, doubles are exact.
  }
  return static_cast<int64_t>(result);
}

/// Implements `format % values` for %s, %d, %r and %%.
inline Value interpolate(std::string_view format, const List& values) {
  std::string text;
  size_t used = 0;
  for (size_t i = 0; i < format.size(); ++i) {
    const char kind = format[i] == '%' && i + 1 < format.size() ? format[++i] : '\0';
    if (kind == '\0' || kind == '%') {
      text += format[i];
    } else if ((kind != 's' && kind != 'd' && kind != 'r') || used == values.size()) {
      fail("cannot format '{}' with these values", format);
    } else {
      const Value& value = values[used++];
      text += kind == 'r'          ? Printer({}).print(value)
              : kind == 's'        ? to_text(value)
              : value.is<double>() ? fmt::format("{:.0f}", std::trunc(value.number()) + 0.0)
                                   : std::to_string(value.integer());
      check_size(text.size());
    }
  }
  if (used < values.size()) fail("'{}' has fewer fields than there are values", format);
  return text;
}

/// Applies any binary operator but `and` and `or`.
inline Value apply_operator(std::string_view symbol, const Value& a, const Value& b, WorkBudget& work) {
  if (symbol == "==" || symbol == "!=") return equal(a, b, work) == (symbol == "==");
  if (symbol == "<" || symbol == ">=") return less(a, b, work) == (symbol == "<");
  if (symbol == ">" || symbol == "<=") {
    return less(b, a, work) == (symbol == ">");  // NOLINT(readability-suspicious-call-argument)
  }
  if (symbol == "in" || symbol == "not in") return contains(b, a, work) == (symbol == "in");
  if (symbol == "~") return to_text(a) + to_text(b);
  if (symbol == "+" && a.is<std::string>()) return a.text() + b.text();
  if (symbol == "+" && a.is<List>()) {
    if (!b.is<List>()) b.refuse("a list");
    List items = *a.as<List>();
    std::ranges::copy(*b.as<List>(), std::back_inserter(items));
    return {std::move(items), a.is_tuple()};
  }
  if (symbol == "*" && (a.is<std::string>() || a.is<List>())) return repeat(a, b.integer());
  if (symbol == "*" && (b.is<std::string>() || b.is<List>())) return repeat(b, a.integer());
  if (symbol == "%" && a.is<std::string>()) {
    work.spend(a.bytes() + b.bytes());
    return interpolate(a.text(), b.is_tuple() ? *b.as<List>() : List{b});
  }
  return arithmetic(symbol, a, b);
}

}  // namespace tfx::detail::jinja
