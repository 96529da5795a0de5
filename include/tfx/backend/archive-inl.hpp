#pragma once

#include "tfx/backend/archive.hpp"

namespace tfx {

TFX_INLINE void Archive::bytes(const Device& device, std::span<std::byte> memory) {
  if (device.is_cpu()) return transfer(memory);
  std::vector<std::byte> copy(memory.size());
  if (!restoring()) detail::copy_bytes(device, memory.data(), {}, copy.data(), copy.size());
  transfer(copy);
  if (restoring()) detail::copy_bytes({}, copy.data(), device, memory.data(), copy.size());
}

}  // namespace tfx
