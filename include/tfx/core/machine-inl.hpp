#pragma once

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <string>
#include <thread>

#include "tfx/core/machine.hpp"
#include "tfx/core/paths.hpp"

namespace tfx {
namespace detail {

TFX_INLINE CgroupLimits cgroup_limits(const std::filesystem::path& membership, const std::filesystem::path& root) {
  CgroupLimits limits;
  const auto tighten = [](std::optional<size_t>& limit, size_t value) {
    limit = std::min(limit.value_or(value), value);
  };
  const auto read_group = [&](const std::filesystem::path& group) {
    // "No limit" is spelt "max" or -1, and neither reads as a positive number.
    int64_t quota = 0, period = 0;
    if (!(std::ifstream(inside(group, "cpu.max")) >> quota >> period)) {
      std::ifstream(inside(group, "cpu.cfs_quota_us")) >> quota;
      std::ifstream(inside(group, "cpu.cfs_period_us")) >> period;
    }
    if (quota > 0 && period > 0) {
      tighten(limits.cpus, ceil_div(static_cast<size_t>(quota), static_cast<size_t>(period)));
    }
    for (const char* name : {"memory.max", "memory.limit_in_bytes"}) {
      int64_t bytes = 0;
      if (std::ifstream(inside(group, name)) >> bytes && bytes > 0) tighten(limits.memory, static_cast<size_t>(bytes));
    }
  };

  std::ifstream lines(membership);
  for (std::string id, controllers, path;
       std::getline(lines, id, ':') && std::getline(lines, controllers, ':') && std::getline(lines, path);) {
    std::filesystem::path group = inside(root, controllers);
    read_group(group);
    for (const std::filesystem::path& part : std::filesystem::path(path).relative_path()) {
      read_group(group = inside(group, part));
    }
  }
  return limits;
}

TFX_INLINE size_t memory_limit() {
  const size_t installed =
      static_cast<size_t>(::sysconf(_SC_PHYS_PAGES)) * static_cast<size_t>(::sysconf(_SC_PAGESIZE));
  return std::min(installed, cgroup_limits().memory.value_or(installed));
}

}  // namespace detail

TFX_INLINE size_t default_thread_count() {
  size_t cpus = std::thread::hardware_concurrency();
#ifdef CPU_COUNT
  cpu_set_t allowed;
  if (::sched_getaffinity(0, sizeof allowed, &allowed) == 0) cpus = static_cast<size_t>(CPU_COUNT(&allowed));
#endif
  return std::max<size_t>(1, std::min(cpus, detail::cgroup_limits().cpus.value_or(cpus)));
}

}  // namespace tfx
