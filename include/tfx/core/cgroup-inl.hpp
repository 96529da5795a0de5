#pragma once

#include <algorithm>
#include <fstream>
#include <string>

#include "tfx/core/cgroup.hpp"
#include "tfx/core/paths.hpp"

namespace tfx::detail {

/// The bytes that a cgroup holds, apart from cached files and the like.
inline size_t held_memory(const std::filesystem::path& group) {
  size_t used = 0;
  const bool v2 = static_cast<bool>(std::ifstream(inside(group, "memory.current")) >> used);
  if (!v2) std::ifstream(inside(group, "memory.usage_in_bytes")) >> used;
  const std::string prefix = v2 ? "" : "total_";
  std::ifstream lines(inside(group, "memory.stat"));
  size_t bytes = 0;
  for (std::string key; lines >> key >> bytes;) {
    for (const char* reclaimable : {"active_file", "inactive_file", "slab_reclaimable"}) {
      if (key == prefix + reclaimable) used -= std::min(used, bytes);
    }
  }
  return used;
}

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
    for (const char* name : {"memory.max", "memory.high", "memory.limit_in_bytes"}) {
      // Under v1 it is also spelt as the largest number.
      if (int64_t bytes = 0; std::ifstream(inside(group, name)) >> bytes && bytes > 0 && bytes < INT64_MAX / 2) {
        const auto limit = static_cast<size_t>(bytes);
        tighten(limits.memory, limit - std::min(limit, held_memory(group)));
      }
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

}  // namespace tfx::detail
