#pragma once

#include "tfx/backend/buffer.hpp"

namespace tfx::detail {

TFX_INLINE void copy_bytes(const Device& source, const std::byte* from, const Device& target, std::byte* to,
                           size_t bytes) {
  if (bytes == 0) return;
  if (Accelerator* accelerator = (source.is_cpu() ? target : source).accelerator()) {
    accelerator->copy(from, to, bytes);
  } else {
    std::copy_n(from, bytes, to);
  }
}

}  // namespace tfx::detail

namespace tfx {

TFX_INLINE Buffer::Buffer(size_t size, Device device) : device_(std::move(device)) {
  if (device_.is_cpu()) {
    pages_ = detail::Pages(size);
    bytes_ = {pages_.data(), size};
  } else if (size > 0) {
    bytes_ = {device_.accelerator()->allocate(size), size};
  }
}

TFX_INLINE Buffer::Buffer(Buffer&& other) noexcept { *this = std::move(other); }

TFX_INLINE Buffer::~Buffer() {
  if (!device_.is_cpu() && !bytes_.empty()) device_.accelerator()->release(data());
}

TFX_INLINE void Buffer::grow(size_t size) {
  if (device_.is_cpu()) {
    pages_.grow(size);
    bytes_ = {pages_.data(), size};
  } else {
    Buffer larger(size, device_);
    larger.fill_from(*this);
    *this = std::move(larger);
  }
}

}  // namespace tfx
