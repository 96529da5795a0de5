#include "cli/files.hpp"

#include <unistd.h>

#include <array>
#include <cerrno>
#include <system_error>
#include <tfx/core/error.hpp>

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
  std::string text = read_bytes(path);
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    throw tfx::Error(tfx::ErrorCode::bad_file, "{}: the file is UTF-16; save it as UTF-8", path.string());
  }
  return text.erase(0, text.starts_with("\xEF\xBB\xBF") ? 3 : 0);
}

void emit(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    fail_on("stdout", "write");
  }
}

AtomicFile::AtomicFile(const std::filesystem::path& path) : path_(path) {
  namespace fs = std::filesystem;
  if (fs::exists(path) && !fs::is_regular_file(path)) {
    file_ = open_file(path, "wb");
    return;
  }
  path_ = fs::weakly_canonical(path);  // A link stays a link.
  temporary_ = fmt::format("{}.{}.tmp", path_.string(), ::getpid());
  file_.reset(std::fopen(temporary_.c_str(), "wb"));
  if (!file_) fail_on(path, "write");
}

AtomicFile::~AtomicFile() {
  std::error_code ignored;
  if (!temporary_.empty()) std::filesystem::remove(temporary_, ignored);
}

void AtomicFile::write_bytes(std::span<const std::byte> bytes) {
  if (std::fwrite(bytes.data(), 1, bytes.size(), file_.get()) != bytes.size()) fail_on(path_, "write");
}

void AtomicFile::commit() {
  if (std::fflush(file_.get()) != 0) fail_on(path_, "write");
  if (temporary_.empty()) return;
  if (::fsync(::fileno(file_.get())) != 0 || std::rename(temporary_.c_str(), path_.c_str()) != 0) {
    fail_on(path_, "write");
  }
}

std::string format_bytes(size_t bytes) {
  const auto size = static_cast<double>(bytes);
  return size >= 1e9   ? fmt::format("{:.2f} GB", size / 1e9)
         : size >= 1e6 ? fmt::format("{:.1f} MB", size / 1e6)
                       : fmt::format("{:.1f} kB", size / 1e3);
}

}  // namespace cli
