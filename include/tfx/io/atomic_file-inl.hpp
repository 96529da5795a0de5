#pragma once

#include <fcntl.h>
#include <sys/stat.h>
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
  replaces_ = true;
  open_unnamed();
  if (!file_) {
    name_temporary([&](const char* name) {
      file_.reset(std::fopen(name, "wbxe"));
      return file_ != nullptr;
    });
  }
  if (fs::exists(old)) ::fchmod(::fileno(file_.get()), static_cast<mode_t>(old.permissions()));
}
TFX_CATCH_OUT_OF_MEMORY

/// A file without a name goes with the process, however that ends. Not every file system has them.
TFX_INLINE void AtomicFile::open_unnamed() {
#ifdef O_TMPFILE
  const std::filesystem::path folder = path_.has_parent_path() ? path_.parent_path() : ".";
  if (::access("/proc/self/fd", X_OK) != 0) return;  // It could not be named later.
  const int descriptor = ::open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
  if (descriptor < 0) return;
  file_.reset(::fdopen(descriptor, "wb"));
  if (!file_) ::close(descriptor);
#endif
}

TFX_INLINE void AtomicFile::name_temporary(detail::FunctionRef<bool(const char*)> create) {
  for (size_t attempt = 0; temporary_.empty(); ++attempt) {  // Another thread may be writing the same path.
    std::string name = fmt::format("{}.{}-{}.tmp", path_.native(), ::getpid(), attempt);
    if (create(name.c_str())) {
      temporary_ = std::move(name);
    } else if (errno != EEXIST) {
      fail();
    }
  }
}

TFX_INLINE AtomicFile::~AtomicFile() {
  if (!temporary_.empty()) ::unlink(temporary_.c_str());
}

TFX_INLINE void AtomicFile::write_bytes(std::span<const std::byte> bytes) {
  if (!bytes.empty() && std::fwrite(bytes.data(), 1, bytes.size(), file_.get()) != bytes.size()) fail();
}

TFX_INLINE void AtomicFile::commit() try {
  if (std::fflush(file_.get()) != 0) fail();
  if (std::ferror(file_.get()) != 0) throw Error(ErrorCode::io, "{}: an earlier write failed", path_.native());
  if (!replaces_) return;
  if (::fsync(::fileno(file_.get())) != 0) fail();
  const std::string unnamed = fmt::format("/proc/self/fd/{}", ::fileno(file_.get()));
  name_temporary(
      [&](const char* name) { return ::linkat(AT_FDCWD, unnamed.c_str(), AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0; });
  if (std::rename(temporary_.c_str(), path_.c_str()) != 0) fail();
  temporary_.clear();
  replaces_ = false;
}
TFX_CATCH_OUT_OF_MEMORY

TFX_INLINE void AtomicFile::fail() const {
  throw Error(ErrorCode::io, "{}: cannot write: {}", path_.native(), std::generic_category().message(errno));
}

}  // namespace tfx
