#pragma once

#include "tfx/core/config.hpp"

namespace tfx {

/// The threads this process can keep busy: one for each core in its affinity mask, capped by its cgroup's quota.
/// Hyperthread siblings do not count, nor do cores with under 40% of the fastest one's speed.
size_t default_thread_count();

namespace detail {

/// The bytes that the system could give this process without swapping, within its cgroup's limit.
size_t available_memory();

}  // namespace detail
}  // namespace tfx

#ifndef TFX_COMPILED
#include "tfx/core/machine-inl.hpp"
#endif
