#include "cli/files.hpp"

#include <array>
#include <cerrno>
#include <system_error>
#include <tfx/core/error.hpp>
#include <tfx/io/text_file.hpp>

namespace cli {

void fail_on(const std::filesystem::path& path, std::string_view action) {
  throw tfx::Error(tfx::ErrorCode::io, "{}: cannot {}: {}", path.string(), action,
                   std::generic_category().message(errno));
}

File open_file(const std::filesystem::path& path, const char* mode) {
  File file(std::fopen(path.c_str(), mode), std::fclose);
  if (!file) fail_on(path, "open");
  return file;
}

std::string read_bytes(const std::filesystem::path& path) {
  const File file = path == "-" ? File(stdin, [](std::FILE*) { return 0; }) : open_file(path, "rb");
  std::string bytes;
  std::array<char, 65536> buffer{};
  while (std::feof(file.get()) == 0) {
    bytes.append(buffer.data(), std::fread(buffer.data(), 1, buffer.size(), file.get()));
    if (std::ferror(file.get()) != 0) fail_on(path, "read");
  }
  return bytes;
}

std::string read_text(const std::filesystem::path& path) {
  return tfx::checked_text(read_bytes(path), path == "-" ? "stdin" : path.string());
}

void emit(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    fail_on("stdout", "write");
  }
}

std::string format_bytes(size_t bytes) {
  const auto size = static_cast<double>(bytes);
  return size >= 1e9   ? fmt::format("{:.2f} GB", size / 1e9)
         : size >= 1e6 ? fmt::format("{:.1f} MB", size / 1e6)
                       : fmt::format("{:.1f} kB", size / 1e3);
}

std::string format_ranges(const std::set<size_t>& numbers) {
  std::string text;
  for (const size_t number : numbers) {
    if (!numbers.contains(number - 1)) {
      text += fmt::format("{}{}", text.empty() ? "" : ", ", number);
    } else if (!numbers.contains(number + 1)) {
      text += fmt::format("-{}", number);
    }
  }
  return text;
}

void print_field(std::string_view label, std::string_view value) { fmt::print("{:<14}{}\n", label, value); }

}  // namespace cli
