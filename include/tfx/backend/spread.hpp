#pragma once

#include <numeric>
#include <vector>

#include "tfx/core/config.hpp"

namespace tfx::detail {

inline constexpr size_t max_devices = 16;

/// How a model's devices share a matrix or a stack. The host has the matrices that they leave.
struct Spread {
  /// For each device, how many of the stack's matrices it has. They take them in order, from the first on.
  std::vector<size_t> counts{};
  /// The counts are rows of a single matrix instead, all of which the devices have. Each but the last is whole strips.
  bool by_rows = false;
  /// An `ExpertCache` on this device holds this many of the host's matrices too.
  size_t cache_device = 0, cache_slots = 0;

  size_t matrices() const { return by_rows ? 1 : std::reduce(counts.begin(), counts.end()); }
};

}  // namespace tfx::detail
