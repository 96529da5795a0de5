#pragma once

#include <functional>
#include <optional>

#include "tfx/policy/profile.hpp"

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
/// | "norm"              | the step's          | a norm's output                   |
/// | "mixer"             | the step's          | that of a policy with a state     |
/// | "part"              | the step's          | that of any other policy          |
struct Intermediate {
  std::string_view name;
  std::optional<size_t> layer;
  std::span<const Segment> segments;  ///< which sequences and positions the values belong to
  Rows values;
  std::string_view policy{};  ///< the type that made a "norm", a "mixer" or a "part"
};

/// A receiver of the values inside a step.
struct Observer {
  std::function<void(const Intermediate&)> receive;
  /// These are never stored during attention, so they are computed again, slowly, on request.
  bool attention_weights = false;
  /// Also shows each policy's output, before any residual addition. Norms and additions then run unfused.
  bool policies = false;
};

}  // namespace tfx
