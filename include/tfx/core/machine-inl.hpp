#pragma once

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <string>

#include "tfx/core/cgroup.hpp"
#include "tfx/core/machine.hpp"
#include "tfx/core/topology.hpp"

namespace tfx {

TFX_INLINE size_t default_thread_count() { return detail::Topology::of_this_thread().default_threads(); }

TFX_INLINE size_t detail::available_memory() {
  size_t bytes = static_cast<size_t>(::sysconf(_SC_PHYS_PAGES)) * static_cast<size_t>(::sysconf(_SC_PAGESIZE));
  std::ifstream lines("/proc/meminfo");
  size_t kibibytes = 0;
  for (std::string name, rest; lines >> name >> kibibytes && std::getline(lines, rest);) {
    if (name == "MemAvailable:") bytes = kibibytes << 10;
  }
  return std::min(bytes, cgroup_limits().memory.value_or(bytes));
}

}  // namespace tfx
