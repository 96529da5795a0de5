#pragma once

#include <string_view>

#include "tfx/core/error.hpp"
#include "tfx/core/pages.hpp"

namespace tfx::detail {

inline std::string_view as_text(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}
inline std::string_view as_text(const Pages& file) { return as_text(std::span(file.data(), file.size())); }

/// A reader of little-endian values from untrusted bytes, which never goes past their end.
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

}  // namespace tfx::detail
