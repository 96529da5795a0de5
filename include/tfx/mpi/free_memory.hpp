#pragma once

#include <fstream>

#include "tfx/core/machine.hpp"
#include "tfx/model/placement.hpp"

namespace tfx::detail {

/// What a rank has room for. The host's part is shared with the other ranks on its machine.
struct FreeMemory {
  size_t host = 0, device = 0;
};

/// What the system could give without swapping, within the cgroup's limit.
inline size_t free_host_memory() {
  std::ifstream lines("/proc/meminfo");
  size_t kibibytes = 0;
  for (std::string name, rest; lines >> name >> kibibytes && std::getline(lines, rest);) {
    if (name == "MemAvailable:") return std::min(kibibytes << 10, memory_limit());
  }
  return memory_limit();
}

/// Only the memory that this placement may use counts.
inline FreeMemory free_memory(const Placement& placement) {
  if (placement.device.is_cpu()) return {free_host_memory(), 0};
  const size_t free = placement.device.accelerator()->free_bytes();
  const bool uses_host =
      placement.fit || placement.cpu_moe || !placement.rules.empty() || placement.layers <= UINT32_MAX;
  return {uses_host ? free_host_memory() : 0, placement.memory == 0 ? free : std::min(free, placement.memory)};
}

}  // namespace tfx::detail
