#pragma once

#include <cstdint>

namespace tfx {

/// The CPUs that a pool's own threads may run on, within the affinity mask of the thread that makes the pool. The
/// thread that calls a pool is never pinned. If the system refuses, the threads stay unpinned.
enum class Pinning : uint8_t {
  none,   ///< Any: the system decides. This is the choice for a machine that has other work.
  nodes,  ///< Those of one NUMA node for each thread.
  cores,  ///< The cores are divided among the threads. With fewer threads than cores, each can move among several.
};

}  // namespace tfx
