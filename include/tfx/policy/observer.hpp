#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <optional>
#include <string>

#include "tfx/backend/ops.hpp"

namespace tfx {

/// A value from inside a step. It is valid during the call that receives it.
///
/// | name                | rows                | columns                           |
/// |---------------------|---------------------|-----------------------------------|
/// | "embedding"         | the step's          | the model's width                 |
/// | "hidden"            | the step's          | the width; a layer's output       |
/// | "experts"           | the step's          | the chosen experts' indices       |
/// | "expert_weights"    | the step's          | their weights                     |
/// | "attention_weights" | heads, of one token | positions up to that token's own  |
struct Intermediate {
  std::string_view name;
  std::optional<size_t> layer;
  std::span<const Segment> segments;  ///< which sequences and positions the values belong to
  Rows values;
};

/// A receiver of the values inside a step.
struct Observer {
  std::function<void(const Intermediate&)> receive;
  /// These are never stored during attention, so they are computed again, slowly, on request.
  bool attention_weights = false;
};

/// Times and work, summed over the steps that are given it.
struct Profile {
  /// By the name of the policy. A branch's time includes its norm and its residual addition, but no policy that is
  /// listed itself.
  Times times;
  /// By the name of the kernel, for all operations but matrix products. These are part of the policies' times.
  Times kernels;
  Workload workload;
};

}  // namespace tfx
