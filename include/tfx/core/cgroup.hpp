#pragma once

#include <filesystem>
#include <optional>

#include "tfx/core/config.hpp"

namespace tfx::detail {

/// The tightest limits on the way from a process's cgroup to the root, under cgroup v1 or v2.
struct CgroupLimits {
  std::optional<size_t> cpus;    ///< rounded up
  std::optional<size_t> memory;  ///< the bytes that are left, counting as free what the system can take back
};

CgroupLimits cgroup_limits(const std::filesystem::path& membership = "/proc/self/cgroup",
                           const std::filesystem::path& root = "/sys/fs/cgroup");

}  // namespace tfx::detail

#ifndef TFX_COMPILED
#include "tfx/core/cgroup-inl.hpp"
#endif
