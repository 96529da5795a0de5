#pragma once

#include <filesystem>
#include <optional>

#include "tfx/core/config.hpp"

namespace tfx {

/// The threads this process can keep busy: the CPUs in its affinity mask, capped by its cgroup's quota.
size_t default_thread_count();

namespace detail {

/// The tightest limits on the way from a process's cgroup to the root, under cgroup v1 or v2.
struct CgroupLimits {
  std::optional<size_t> cpus;    ///< rounded up
  std::optional<size_t> memory;  ///< bytes
};

CgroupLimits cgroup_limits(const std::filesystem::path& membership = "/proc/self/cgroup",
                           const std::filesystem::path& root = "/sys/fs/cgroup");

/// The machine's memory in bytes, capped by the cgroup's limit.
size_t memory_limit();

}  // namespace detail
}  // namespace tfx

#ifndef TFX_COMPILED
#include "tfx/core/machine-inl.hpp"
#endif
