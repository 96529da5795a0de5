#pragma once

#include "tfx/core/machine.hpp"
#include "tfx/model/placement.hpp"

namespace tfx::detail {

/// What a rank has room for. The host's part is shared with the other ranks on its machine.
struct FreeMemory {
  size_t host = 0, device = 0;
};

/// Only the memory that this placement may use counts.
inline FreeMemory free_memory(const Placement& placement) {
  if (placement.device.is_cpu()) return {available_memory(), 0};
  const size_t free = placement.device.accelerator()->free_bytes();
  const bool uses_host =
      placement.fit || placement.cpu_moe || !placement.rules.empty() || placement.layers <= UINT32_MAX;
  return {uses_host ? available_memory() : 0, placement.memory == 0 ? free : std::min(free, placement.memory)};
}

}  // namespace tfx::detail
