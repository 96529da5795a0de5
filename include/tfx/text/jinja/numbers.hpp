#pragma once

// Python's `int`, `float` and `round`, as Jinja's filters use them.

#include <charconv>

#include "tfx/text/jinja/operators.hpp"

namespace tfx::detail::jinja {

/// A number's text without its blanks, sign and the underscores between its digits.
struct Numeral {
  explicit Numeral(std::string_view text) {
    text = strip_left(strip_right(text));
    negative = text.starts_with('-');
    if (negative || text.starts_with('+')) text.remove_prefix(1);
    const auto is_digit = [&](size_t i) { return i < text.size() && std::isalnum(static_cast<uint8_t>(text[i])) != 0; };
    for (size_t i = 0; i < text.size(); ++i) {
      if (text[i] != '_' || !is_digit(i - 1) || !is_digit(i + 1)) digits += text[i];
    }
  }

  template <class T, class... Base>
  std::optional<T> read(Base... base) const {
    T number{};
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number, base...);
    if (error == std::errc::invalid_argument || end != digits.data() + digits.size() || digits[0] == '-')
      return std::nullopt;
    if (error != std::errc{}) fail("a number is out of range");
    return negative ? -number : number;
  }

  bool negative;
  std::string digits;
};

inline std::optional<double> to_float(const Value& value) {
  if (value.is_number()) return value.number();
  return value.is<std::string>() ? Numeral(value.text()).read<double>() : std::nullopt;
}

/// A `base` of 0 is that of the prefix. What is no integer in that base is tried as a float.
inline std::optional<int64_t> to_integer(const Value& value, int64_t base) {
  if (value.is_integral()) return value.integer();
  if (value.is<std::string>()) {
    Numeral numeral(value.text());
    for (const auto& [letter, meant] : {std::pair{'x', 16}, {'o', 8}, {'b', 2}}) {
      if (!numeral.digits.starts_with('0') || (numeral.digits[1] | 0x20) != letter || (base != 0 && base != meant))
        continue;
      numeral.digits.erase(0, 2);
      base = meant;
    }
    if (base == 0 || (base >= 2 && base <= 36)) {
      if (const auto number = numeral.read<int64_t>(base == 0 ? 10 : static_cast<int>(base))) return number;
    }
  }
  const std::optional<double> number = to_float(value);
  if (!number || !std::isfinite(*number)) return std::nullopt;
  if (std::abs(*number) >= 0x1p63) fail("an integer is too large");
  return static_cast<int64_t>(*number);
}

inline Value round_number(const Value& value, int64_t precision, std::string_view method) {
  constexpr int64_t most_digits = 22;  // Up to here, powers of ten are exact.
  if (precision > most_digits || precision < -most_digits) fail("cannot round to {} digits", precision);
  const double number = value.number(), scale = std::pow(10.0, static_cast<double>(precision));
  if (method == "floor") return std::floor(number * scale) / scale + 0.0;  // The sum has no negative zero.
  if (method == "ceil") return std::ceil(number * scale) / scale + 0.0;
  if (method != "common") fail("the method of 'round' must be 'common', 'ceil' or 'floor'");
  if (precision >= 0) {
    // Multiplying by the scale would round once more than printing does.
    return value.is_integral() ? Value(value.integer()) : Value(*to_float(fmt::format("{:.{}f}", number, precision)));
  }
  const double rounded = number - std::remainder(number, std::pow(10.0, static_cast<double>(-precision)));
  if (!value.is_integral()) return std::copysign(rounded, number);
  if (std::abs(number) >= 0x1p52) fail("an integer is too large");
  return static_cast<int64_t>(rounded);
}

}  // namespace tfx::detail::jinja
