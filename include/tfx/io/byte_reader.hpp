#pragma once

#include <string_view>

#include "tfx/core/error.hpp"
#include "tfx/core/pages.hpp"
#include "tfx/core/tensor.hpp"

namespace tfx::detail {

inline std::string_view as_text(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}
inline std::string_view as_text(const Pages& file) { return as_text(std::span(file.data(), file.size())); }

/// Reads little-endian values from untrusted bytes, never past their end.
class ByteReader {
 public:
  explicit ByteReader(std::string_view bytes) : bytes_(bytes) {}

  size_t offset() const { return offset_; }
  size_t remaining() const { return bytes_.size() - offset_; }

  std::string_view take(size_t count) {
    if (count > remaining()) {
      throw Error(ErrorCode::bad_file,
                  "the file is cut or damaged: it ends at byte {}, within a field of {} bytes at {}", bytes_.size(),
                  count, offset_);
    }
    return bytes_.substr(std::exchange(offset_, offset_ + count), count);
  }

  template <class T>
  T read() {
    T value{};
    take(sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
    return value;
  }

 private:
  std::string_view bytes_;
  size_t offset_ = 0;
};

/// Throws if `bytes` are something that often arrives in place of a model.
inline void reject_impostors(std::string_view bytes) {
  if (bytes.empty()) throw Error(ErrorCode::bad_file, "the file is empty");
  if (bytes.starts_with("version https://git-lfs")) {
    throw Error(ErrorCode::bad_file, "this is a Git LFS pointer, not the model; fetch the model with `git lfs pull`");
  }
  for (const std::string_view start : {"<!DOCTYPE", "<!doctype", "<html", "<HTML"}) {
    if (bytes.substr(0, 64).find(start) != std::string_view::npos) {
      throw Error(ErrorCode::bad_file, "this is a web page, not a model; download the file itself");
    }
  }
}

/// The stored size of a tensor whose shape comes from a file. Throws if it is malformed or absurd.
inline size_t checked_bytes(std::string_view name, Format format, const Shape& shape) {
  constexpr size_t max_weights = size_t{1} << 48;
  constexpr size_t max_name = 512;
  if (name.size() > max_name) throw Error(ErrorCode::bad_file, "a tensor's name is {} bytes long", name.size());
  size_t weights = 1;
  for (const size_t extent : shape) {
    if (extent == 0 || extent > max_weights / weights) {
      throw Error(ErrorCode::bad_file, "the tensor '{}' has an impossible dimension of {}", name, extent);
    }
    weights *= extent;
  }
  if ((shape.empty() ? 1 : shape[0]) % format.block_size() != 0) {
    throw Error(ErrorCode::bad_file, "the rows of the tensor '{}' are not whole {} blocks of {}", name, format.name(),
                format.block_size());
  }
  return format.row_bytes(weights);
}

inline void require_size(size_t actual, size_t expected) {
  if (actual < expected) {
    throw Error(ErrorCode::bad_file, "the file is cut: its tensors need {} bytes, but it has {}", expected, actual);
  }
}

}  // namespace tfx::detail
