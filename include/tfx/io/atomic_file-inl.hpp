#pragma once

#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "tfx/core/error.hpp"
#include "tfx/core/paths.hpp"
#include "tfx/io/atomic_file.hpp"

namespace tfx {

TFX_INLINE AtomicFile::AtomicFile(const std::filesystem::path& path) try : path_(path) {
  namespace fs = std::filesystem;
  std::error_code ignored;  // Opening the file reports the same.
  const fs::file_status old = fs::status(path, ignored);
  if (fs::exists(old) && !fs::is_regular_file(old)) {
    file_.reset(std::fopen(path.c_str(), "wbe"));
    if (!file_) fail();
    return;
  }
  constexpr int max_links = 40;  // as the system has it; the last one's target need not exist yet
  for (int links = 0; links < max_links && fs::is_symlink(path_, ignored); ++links) {
    path_ = detail::inside(path_.parent_path(), fs::read_symlink(path_, ignored));
  }
  for (size_t attempt = 0; !file_; ++attempt) {  // Another thread may be writing the same path.
    temporary_ = fmt::format("{}.{}-{}.tmp", path_.string(), ::getpid(), attempt);
    file_.reset(std::fopen(temporary_.c_str(), "wbxe"));
    if (!file_ && errno != EEXIST) fail();
  }
  if (fs::exists(old)) fs::permissions(temporary_, old.permissions(), ignored);
} catch (const std::bad_alloc&) {
  detail::throw_out_of_memory();
}

TFX_INLINE AtomicFile::~AtomicFile() {
  if (!temporary_.empty()) ::unlink(temporary_.c_str());
}

TFX_INLINE void AtomicFile::write_bytes(std::span<const std::byte> bytes) {
  if (!bytes.empty() && std::fwrite(bytes.data(), 1, bytes.size(), file_.get()) != bytes.size()) fail();
}

TFX_INLINE void AtomicFile::commit() {
  if (std::fflush(file_.get()) != 0) fail();
  if (std::ferror(file_.get()) != 0) throw Error(ErrorCode::io, "{}: an earlier write failed", path_.native());
  if (temporary_.empty()) return;
  if (::fsync(::fileno(file_.get())) != 0 || std::rename(temporary_.c_str(), path_.c_str()) != 0) fail();
  temporary_.clear();
}

TFX_INLINE void AtomicFile::fail() const {
  throw Error(ErrorCode::io, "{}: cannot write: {}", path_.native(), std::generic_category().message(errno));
}

}  // namespace tfx
