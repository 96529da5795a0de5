#pragma once

// Unicode's normalisation forms, and its categories.

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <vector>

#include "tfx/text/utf8.hpp"

namespace tfx::detail {

inline utf8proc_category_t category_of(char32_t code) { return utf8proc_category(static_cast<utf8proc_int32_t>(code)); }

/// Unicode's `White_Space`, which is what Hugging Face's tokenizers split at.
constexpr bool is_white_space(char32_t code) { return is_space(code) && (code < 28 || code > 31); }

struct UnicodeForm {
  bool composed;
  bool compatible = false;  ///< It is NFKC or NFKD.
};

/// `utf8proc_map` would do, but it takes quadratic time to order a long run of accents.
inline void append_in_form(std::string& out, std::string_view whole_characters, UnicodeForm form) {
  // NOLINTBEGIN(clang-analyzer-optin.core.EnumCastOutOfRange)
  const auto decompose = static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | (form.compatible ? UTF8PROC_COMPAT : 0));
  const auto compose = static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE);
  // NOLINTEND(clang-analyzer-optin.core.EnumCastOutOfRange)
  std::vector<utf8proc_int32_t> codes;
  for (std::string_view rest = whole_characters; !rest.empty();) {
    const Utf8Char next = first_char(rest);
    std::array<utf8proc_int32_t, 18> parts{};  // No decomposition is longer.
    const utf8proc_ssize_t count = utf8proc_decompose_char(static_cast<utf8proc_int32_t>(next.code), parts.data(),
                                                           std::ssize(parts), decompose, nullptr);
    codes.insert(codes.end(), parts.begin(), parts.begin() + count);
    rest.remove_prefix(next.length);
  }
  const auto rank = [](utf8proc_int32_t code) { return utf8proc_get_property(code)->combining_class; };
  for (auto begin = codes.begin(); begin != codes.end();) {
    const auto end = std::find_if(begin + 1, codes.end(), [&](utf8proc_int32_t code) { return rank(code) == 0; });
    if (end - begin > 1) std::stable_sort(begin, end, [&](auto a, auto b) { return rank(a) < rank(b); });
    begin = end;
  }
  if (form.composed)
    codes.resize(static_cast<size_t>(utf8proc_normalize_utf32(codes.data(), std::ssize(codes), compose)));
  for (const utf8proc_int32_t code : codes) append_utf8(out, static_cast<char32_t>(code));
}

/// Bytes that are not UTF-8 stay as they are.
inline std::string in_form(std::string_view text, UnicodeForm form) {
  // ASCII is in every form, and text below U+0300 is in NFC.
  const uint8_t first_changed = form.composed && !form.compatible ? 0xCC : 0x80;
  if (std::ranges::all_of(text, [&](uint8_t byte) { return byte < first_changed; })) return std::string(text);
  std::string out;
  while (!text.empty()) {
    const size_t valid = valid_prefix(text);
    append_in_form(out, text.substr(0, valid), form);
    out += text.substr(valid, 1);
    text.remove_prefix(std::min(valid + 1, text.size()));
  }
  return out;
}

}  // namespace tfx::detail
