#pragma once

// The spelling in which byte-level vocabularies are stored.

#include <array>
#include <string>
#include <string_view>

namespace tfx::detail {

/// GPT-2 spells each byte as a printable character: itself if it is one, and otherwise the next free code from U+0100.
inline constexpr auto byte_letters = [] {
  std::array<char32_t, 256> letters{};
  char32_t spare = 0x100;
  for (char32_t byte = 0; byte < 256; ++byte) {
    letters[byte] = (byte > 32 && byte < 127) || (byte > 160 && byte != 173) ? byte : spare++;
  }
  return letters;
}();

inline constexpr auto letter_bytes = [] {
  std::array<int16_t, 0x144> bytes{};
  bytes.fill(-1);
  for (size_t byte = 0; byte < 256; ++byte) bytes[byte_letters[byte]] = static_cast<int16_t>(byte);
  return bytes;
}();

/// Returns the letters of `bytes` in UTF-8, in which each takes one byte or two.
inline std::string spell_bytes(std::string_view bytes) {
  std::string letters;
  for (const char byte : bytes) {
    const char32_t code = byte_letters[static_cast<uint8_t>(byte)];
    if (code >= 0x80) letters += static_cast<char>(0xC0 | code >> 6);
    letters += static_cast<char>(code < 0x80 ? code : 0x80 | (code & 0x3F));
  }
  return letters;
}

}  // namespace tfx::detail
