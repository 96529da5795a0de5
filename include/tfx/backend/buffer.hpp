#pragma once

#include <algorithm>

#include "tfx/backend/device.hpp"
#include "tfx/backend/operands.hpp"
#include "tfx/core/pages.hpp"

namespace tfx {
namespace detail {

/// Between the host and a device, or within either.
inline void copy_bytes(const Device& source, const std::byte* from, const Device& target, std::byte* to, size_t bytes) {
  if (bytes == 0) return;
  if (Accelerator* accelerator = (source.is_cpu() ? target : source).accelerator()) {
    accelerator->copy(from, to, bytes);
  } else {
    std::copy_n(from, bytes, to);
  }
}

}  // namespace detail

/// Bytes on a device, zero at first. A copy has its own, on the same device.
class Buffer {
 public:
  Buffer() = default;
  Buffer(size_t size, Device device) : device_(std::move(device)) {
    if (device_.is_cpu()) {
      pages_ = detail::Pages(size);
      bytes_ = {pages_.data(), size};
    } else if (size > 0) {
      bytes_ = {device_.accelerator()->allocate(size), size};
    }
  }

  Buffer(const Buffer& other) : Buffer(other, other.device_) {}
  /// A copy on the CPU, or one of the CPU's on a device.
  Buffer(const Buffer& other, Device device) : Buffer(other.size(), std::move(device)) { fill_from(other); }
  Buffer(Buffer&& other) noexcept { *this = std::move(other); }
  Buffer& operator=(const Buffer& other) { return *this = Buffer(other); }
  Buffer& operator=(Buffer&& other) noexcept {
    std::swap(device_, other.device_);
    std::swap(pages_, other.pages_);
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Buffer() {
    if (!device_.is_cpu() && !bytes_.empty()) device_.accelerator()->release(data());
  }

  const Device& device() const { return device_; }
  size_t size() const { return bytes_.size(); }
  /// An address on `device()`.
  std::byte* data() const { return bytes_.data(); }
  StateView floats() { return {{reinterpret_cast<float*>(data()), size() / sizeof(float)}, device_}; }

  /// Keeps the contents; the address may change.
  void grow(size_t size) {
    if (device_.is_cpu()) {
      pages_.grow(size);
      bytes_ = {pages_.data(), size};
    } else {
      Buffer larger(size, device_);
      larger.fill_from(*this);
      *this = std::move(larger);
    }
  }

 private:
  void fill_from(const Buffer& other) const {
    detail::copy_bytes(other.device_, other.data(), device_, data(), other.size());
  }

  Device device_;
  detail::Pages pages_;  // owns the bytes, on the CPU
  std::span<std::byte> bytes_;
};

}  // namespace tfx
