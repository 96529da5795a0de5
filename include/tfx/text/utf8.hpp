#pragma once

#include <string>
#include <string_view>

#include "tfx/core/config.hpp"
#include "tfx/core/strings.hpp"

namespace tfx::detail {

/// The first character of some bytes.
struct Utf8Char {
  enum State : uint8_t { whole, cut, invalid };
  State state = invalid;
  size_t length = 1;  ///< If it is not whole: the bytes that could still have begun a character, and at least one.
  char32_t code = 0xFFFD;
};

/// Decodes the first character of `bytes`, which must not be empty.
constexpr Utf8Char first_char(std::string_view bytes) {
  const auto lead = static_cast<uint8_t>(bytes[0]);
  if (lead < 0x80) return {Utf8Char::whole, 1, lead};
  if (lead < 0xC2 || lead > 0xF4) return {};
  const size_t length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  // The second byte's range rules out overlong forms, surrogates and codes past U+10FFFF.
  uint8_t low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  uint8_t high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  char32_t code = lead & (0x7FU >> length);
  for (size_t i = 1; i < length; ++i, low = 0x80, high = 0xBF) {
    if (i == bytes.size()) return {Utf8Char::cut, i};
    const auto byte = static_cast<uint8_t>(bytes[i]);
    if (byte < low || byte > high) return {Utf8Char::invalid, i};
    code = code << 6 | (byte & 0x3FU);
  }
  return {Utf8Char::whole, length, code};
}

constexpr bool is_continuation(char byte) { return (static_cast<uint8_t>(byte) & 0xC0) == 0x80; }

/// The length of the longest prefix that is whole characters.
constexpr size_t valid_prefix(std::string_view bytes) {
  size_t length = 0;
  while (length < bytes.size()) {
    const Utf8Char next = first_char(bytes.substr(length));
    if (next.state != Utf8Char::whole) break;
    length += next.length;
  }
  return length;
}

inline void append_utf8(std::string& out, char32_t code) {
  const unsigned tail = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  out += static_cast<char>(tail == 0 ? code : (0xFF80U >> tail) | code >> (6 * tail));
  for (unsigned i = tail; i-- > 0;) out += static_cast<char>(0x80 | ((code >> (6 * i)) & 0x3F));
}

/// Appends `bytes` with U+FFFD for whatever is not UTF-8. With `more_to_come`, a last character that is cut stays
/// behind. Returns the number of bytes taken.
inline size_t append_repaired(std::string& out, std::string_view bytes, bool more_to_come = false) {
  std::string_view rest = bytes;
  while (true) {
    const size_t valid = valid_prefix(rest);
    out += rest.substr(0, valid);
    rest.remove_prefix(valid);
    if (rest.empty() || (more_to_come && first_char(rest).state == Utf8Char::cut)) return bytes.size() - rest.size();
    append_utf8(out, 0xFFFD);
    rest.remove_prefix(first_char(rest).length);
  }
}

/// Does what Python's `str.isspace` does.
constexpr bool is_space(char32_t c) {
  return (c >= 9 && c <= 13) || (c >= 28 && c <= 32) || c == 0x85 || c == 0xA0 || c == 0x1680 ||
         (c >= 0x2000 && c <= 0x200A) || c == 0x2028 || c == 0x2029 || c == 0x202F || c == 0x205F || c == 0x3000;
}

template <class Drop = decltype(&is_space)>
std::string_view strip_left(std::string_view text, const Drop& drop = &is_space) {
  while (!text.empty() && drop(first_char(text).code)) text.remove_prefix(first_char(text).length);
  return text;
}

template <class Drop = decltype(&is_space)>
std::string_view strip_right(std::string_view text, const Drop& drop = &is_space) {
  while (!text.empty()) {
    size_t last = text.size() - 1;
    while (last > 0 && is_continuation(text[last])) --last;
    const Utf8Char found = first_char(text.substr(last));
    if (last + found.length != text.size() || !drop(found.code)) break;
    text = text.substr(0, last);
  }
  return text;
}

}  // namespace tfx::detail
