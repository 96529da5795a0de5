#pragma once

#include <cstdio>
#include <filesystem>
#include <memory>
#include <span>

#include "tfx/core/config.hpp"
#include "tfx/core/function_ref.hpp"

namespace tfx {

/// A file that replaces the old one only at `commit`, so a failure or a crash loses nothing. A symbolic link stays one,
/// and the old file's permissions carry over. Devices and pipes are written directly.
class AtomicFile {
 public:
  explicit AtomicFile(const std::filesystem::path& path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  /// Appends the bytes of a contiguous range.
  template <class Range>
  void write(const Range& values) {
    write_bytes(std::as_bytes(std::span(values)));
  }
  /// Puts the new file in place. Nothing may be written after this.
  void commit();

 private:
  void write_bytes(std::span<const std::byte> bytes);
  void open_unnamed();
  /// Unless the file has a name, tries some until `create` succeeds with one.
  void name_temporary(detail::FunctionRef<bool(const char*)> create);
  [[noreturn]] void fail() const;

  std::filesystem::path path_;
  std::string temporary_;
  bool replaces_ = false;  // Otherwise `path_` is a device or a pipe.
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_{nullptr, std::fclose};
};

}  // namespace tfx

#ifndef TFX_COMPILED
#include "tfx/io/atomic_file-inl.hpp"
#endif
