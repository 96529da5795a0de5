#pragma once

// Dividing things among devices, in order.

#include <cmath>
#include <numeric>
#include <span>
#include <vector>

#include "tfx/core/config.hpp"

namespace tfx::detail {

/// Returns how many of `count` equal things each device gets. The last share that is not empty ends at `count`, and the
/// others at multiples of `unit`. Some share must be positive.
inline std::vector<size_t> divide(size_t count, size_t unit, std::span<const double> shares) {
  const double total = std::accumulate(shares.begin(), shares.end(), 0.0);
  const auto units = static_cast<double>(ceil_div(count, unit));
  std::vector<size_t> counts;
  double so_far = 0;
  for (size_t given = 0; const double share : shares) {
    so_far += share;
    const size_t end = std::min(count, unit * static_cast<size_t>(std::lround(units * so_far / total)));
    counts.push_back(end - std::exchange(given, end));
  }
  return counts;
}

/// Returns the device of each load, such that each device's sum comes near its share.
inline std::vector<size_t> deal_by_shares(std::span<const size_t> loads, std::span<const double> shares) {
  const std::vector<size_t> quotas = divide(std::reduce(loads.begin(), loads.end()), 1, shares);
  std::vector<size_t> devices;
  for (size_t device = 0, end = quotas[0], dealt = 0; const size_t load : loads) {
    while (dealt + load / 2 >= end && load > 0 && device + 1 < quotas.size()) end += quotas[++device];
    devices.push_back(device);
    dealt += load;
  }
  return devices;
}

/// Fills each device before the next gets anything. The last takes all that is left.
inline std::vector<size_t> deal_until_full(std::span<const size_t> loads, std::span<const double> room) {
  std::vector<size_t> devices;
  for (size_t device = 0, held = 0; const size_t load : loads) {
    for (; static_cast<double>(held + load) > room[device] && device + 1 < room.size(); ++device) held = 0;
    devices.push_back(device);
    held += load;
  }
  return devices;
}

}  // namespace tfx::detail
