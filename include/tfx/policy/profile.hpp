#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tfx/backend/ops.hpp"

namespace tfx {

/// Times and work, summed over the steps that are given it.
struct Profile {
  /// All times are in seconds.
  using Duration = std::chrono::duration<double>;

  /// The totals of one operation.
  struct Operation {
    Duration time{};
    size_t calls = 0;
    Workload workload{};
  };

  /// One call of a policy or of an operation.
  struct Event {
    std::string name;
    bool is_policy;
    std::optional<size_t> layer;
    std::chrono::steady_clock::time_point start;
    Duration time;
    Workload workload{};  ///< of an operation
  };

  /// By the name of the policy. A branch's time includes its norm and its residual addition, but no policy that is
  /// listed itself.
  std::map<std::string, Duration, std::less<>> times{};
  /// By the type of a kernel, or by the formats and sizes of a matrix product. These are part of the policies' times.
  std::map<std::string, Operation, std::less<>> operations{};
  Workload workload{};
  /// Set this to have every call listed among the `events`, in the order in which they end.
  bool traces = false;
  std::vector<Event> events{};
};

}  // namespace tfx
