#pragma once

#include <algorithm>

#include "tfx/backend/device.hpp"
#include "tfx/backend/operands.hpp"
#include "tfx/core/pages.hpp"

namespace tfx {
namespace detail {

/// Between the host and a device, or within either.
void copy_bytes(const Device& source, const std::byte* from, const Device& target, std::byte* to, size_t bytes);

}  // namespace detail

/// Bytes on a device, zero at first. A copy has its own, on the same device.
class Buffer {
 public:
  Buffer() = default;
  Buffer(size_t size, Device device);

  Buffer(const Buffer& other) : Buffer(other, other.device_) {}
  /// A copy on the CPU, or one of the CPU's on a device.
  Buffer(const Buffer& other, Device device) : Buffer(other.size(), std::move(device)) { fill_from(other); }
  Buffer(Buffer&& other) noexcept;
  Buffer& operator=(const Buffer& other) { return *this = Buffer(other); }
  Buffer& operator=(Buffer&& other) noexcept {
    std::swap(device_, other.device_);
    std::swap(pages_, other.pages_);
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Buffer();

  /// Where it lives.
  const Device& device() const { return device_; }
  /// In bytes.
  size_t size() const { return bytes_.size(); }
  /// An address on `device()`.
  std::byte* data() const { return bytes_.data(); }
  /// All of it, as an operand of a kernel.
  StateView floats() { return {{reinterpret_cast<float*>(data()), size() / sizeof(float)}, device_}; }

  /// Keeps the contents; the address may change.
  void grow(size_t size);

 private:
  void fill_from(const Buffer& other) const {
    detail::copy_bytes(other.device_, other.data(), device_, data(), other.size());
  }

  Device device_;
  detail::Pages pages_;  // owns the bytes, on the CPU
  std::span<std::byte> bytes_;
};

}  // namespace tfx

#ifndef TFX_COMPILED
#include "tfx/backend/buffer-inl.hpp"
#endif
