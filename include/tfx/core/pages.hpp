#pragma once

#include <filesystem>
#include <span>
#include <utility>

#include "tfx/core/config.hpp"

namespace tfx::detail {

/// An owned range of virtual memory: zeroed pages that become resident when first touched, or a read-only file.
class Pages {
 public:
  Pages() = default;
  explicit Pages(size_t size);
  static Pages map_file(const std::filesystem::path& path);

  Pages(Pages&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
  Pages& operator=(Pages&& other) noexcept {
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Pages();

  std::byte* data() const { return bytes_.data(); }
  size_t size() const { return bytes_.size(); }

  /// Keeps the contents; the address may change. Not for files.
  void grow(size_t size);

  /// For files: takes the part of [begin, end) that lies in this mapping out of resident memory. It stays readable.
  void evict(const std::byte* begin, const std::byte* end) const;

 private:
  std::span<std::byte> bytes_;
};

}  // namespace tfx::detail

#ifndef TFX_COMPILED
#include "tfx/core/pages-inl.hpp"
#endif
