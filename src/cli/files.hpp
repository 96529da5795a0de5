#pragma once

#include <chrono>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <set>
#include <string>

namespace cli {

using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

/// Throws an error that names the path and `errno`'s cause.
[[noreturn]] void fail_on(const std::filesystem::path& path, std::string_view action);

File open_file(const std::filesystem::path& path, const char* mode);

/// "-" is stdin.
std::string read_bytes(const std::filesystem::path& path);
/// The `tfx::checked_text` of those bytes.
std::string read_text(const std::filesystem::path& path);

/// Writes to stdout at once.
void emit(std::string_view text);

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count(); }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

/// "1.5 GB"
std::string format_bytes(size_t bytes);
/// "0-2, 5"
std::string format_ranges(const std::set<size_t>& numbers);
/// One line of `info`.
void print_field(std::string_view label, std::string_view value);

}  // namespace cli
