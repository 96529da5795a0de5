#pragma once

#include <filesystem>
#include <string>

#include "tfx/core/config.hpp"

namespace tfx {

/// The text in the bytes of a file: without a byte-order mark, and with LF for CRLF. Throws `bad_file`, starting with
/// `name`, if they are not UTF-8 or hold a zero byte, as UTF-16 does.
std::string checked_text(std::string_view bytes, std::string_view name);

/// The `checked_text` of a regular file.
std::string read_text_file(const std::filesystem::path& path);

}  // namespace tfx

#ifndef TFX_COMPILED
#include "tfx/io/text_file-inl.hpp"
#endif
