#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

namespace tfx {
namespace detail {

inline constexpr std::string_view base64_digits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

}  // namespace detail

/// Encodes in the standard alphabet, with padding.
inline std::string to_base64(std::span<const std::byte> bytes) {
  std::string text;
  for (size_t first = 0; first < bytes.size(); first += 3) {
    const size_t count = std::min<size_t>(3, bytes.size() - first);
    uint32_t bits = 0;
    for (size_t i = 0; i < count; ++i) bits |= std::to_integer<uint32_t>(bytes[first + i]) << (16 - 8 * i);
    for (size_t i = 0; i < 4; ++i) text += i <= count ? detail::base64_digits[bits >> (18 - 6 * i) & 63] : '=';
  }
  return text;
}

/// Line breaks and padding are skipped. Any other character that is no digit gives no result.
inline std::optional<std::string> from_base64(std::string_view text) {
  std::string bytes;
  size_t bits = 0, count = 0;
  for (const char letter : text) {
    if (letter == '=' || letter == '\r' || letter == '\n') continue;
    const size_t digit = detail::base64_digits.find(letter);
    if (digit == std::string_view::npos) return std::nullopt;
    bits = bits << 6 | digit;
    count += 6;
    if (count >= 8) bytes += static_cast<char>(bits >> (count -= 8));
  }
  return bytes;
}

}  // namespace tfx
