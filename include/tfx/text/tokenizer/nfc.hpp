#pragma once

// Unicode's composed form.

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <vector>

#include "tfx/text/utf8.hpp"

namespace tfx::detail {

/// `utf8proc_map` would do, but it takes quadratic time to order a long run of accents.
inline void append_composed(std::string& out, std::string_view whole_characters) {
  std::vector<utf8proc_int32_t> codes;
  for (std::string_view rest = whole_characters; !rest.empty();) {
    const Utf8Char next = first_char(rest);
    std::array<utf8proc_int32_t, 4> parts{};  // No canonical decomposition is longer.
    const utf8proc_ssize_t count = utf8proc_decompose_char(static_cast<utf8proc_int32_t>(next.code), parts.data(),
                                                           std::ssize(parts), UTF8PROC_DECOMPOSE, nullptr);
    codes.insert(codes.end(), parts.begin(), parts.begin() + count);
    rest.remove_prefix(next.length);
  }
  const auto rank = [](utf8proc_int32_t code) { return utf8proc_get_property(code)->combining_class; };
  for (auto begin = codes.begin(); begin != codes.end();) {
    const auto end = std::find_if(begin + 1, codes.end(), [&](utf8proc_int32_t code) { return rank(code) == 0; });
    if (end - begin > 1) std::stable_sort(begin, end, [&](auto a, auto b) { return rank(a) < rank(b); });
    begin = end;
  }
  // NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange)
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE);
  codes.resize(static_cast<size_t>(utf8proc_normalize_utf32(codes.data(), std::ssize(codes), options)));
  for (const utf8proc_int32_t code : codes) append_utf8(out, static_cast<char32_t>(code));
}

/// Returns `text` in NFC. Bytes that are not UTF-8 stay as they are.
inline std::string composed(std::string_view text) {
  constexpr uint8_t first_accent = 0xCC;  // Text below U+0300 is composed already.
  if (std::ranges::all_of(text, [](uint8_t byte) { return byte < first_accent; })) return std::string(text);
  std::string out;
  while (!text.empty()) {
    const size_t valid = valid_prefix(text);
    append_composed(out, text.substr(0, valid));
    out += text.substr(valid, 1);
    text.remove_prefix(std::min(valid + 1, text.size()));
  }
  return out;
}

}  // namespace tfx::detail
