#pragma once

#include <algorithm>

#include "tfx/core/pattern.hpp"
#include "tfx/core/strings.hpp"
#include "tfx/io/parsing/byte_reader.hpp"
#include "tfx/io/text_file.hpp"

namespace tfx {

TFX_INLINE std::string checked_text(std::string_view bytes, std::string_view name) {
  return detail::naming(name, [&] {
    if (bytes.empty()) return std::string();
    // PCRE2 validates its subject before it searches, so one call finds both faults and says where.
    const detail::Pattern zero_byte("\\x00", PCRE2_UTF, ErrorCode::bad_file, name);
    const detail::PcreOwned<pcre2_match_data_8> match(pcre2_match_data_create_8(1, nullptr), pcre2_match_data_free_8);
    if (!match) throw std::bad_alloc();
    const int status =
        pcre2_match_8(zero_byte.get(), detail::pcre_bytes(bytes), bytes.size(), 0, 0, match.get(), nullptr);
    if (status == PCRE2_ERROR_NOMEMORY) throw std::bad_alloc();
    if (status == PCRE2_ERROR_NOMATCH) return detail::replace_all(detail::without_byte_order_mark(bytes), "\r\n", "\n");

    const size_t offset = pcre2_get_startchar_8(match.get());
    throw Error(ErrorCode::bad_file,
                "{}: not UTF-8 text: line {} has the byte 0x{:02X}. If it is UTF-16 or Windows-1252, save it as UTF-8",
                name, 1 + std::ranges::count(bytes.substr(0, offset), '\n'), static_cast<uint8_t>(bytes[offset]));
  });
}

TFX_INLINE std::string read_text_file(const std::filesystem::path& path) {
  return detail::naming(path.native(),
                        [&] { return checked_text(detail::as_text(detail::Pages::map_file(path)), path.native()); });
}

}  // namespace tfx
