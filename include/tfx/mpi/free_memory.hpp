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
  size_t free = 0;
  for (const Device& device : devices_of(placement)) {
    free += std::min(device.accelerator()->free_bytes(), placement.memory == 0 ? SIZE_MAX : placement.memory);
  }
  const bool uses_host =
      placement.fit || placement.cpu_moe || !placement.rules.empty() || placement.layers <= UINT32_MAX;
  return {uses_host ? available_memory() : 0, free};
}

}  // namespace tfx::detail
