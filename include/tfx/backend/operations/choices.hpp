#pragma once

// Operations on the weights of a routing.

#include <utility>

#include "tfx/backend/checks.hpp"
#include "tfx/backend/kernel.hpp"

namespace tfx::op {

/// Multiplies each choice's weight by its expert's scale.
struct ScaleChoices {
  Vector scales;  ///< [expert]
  Routing routing;

  void operands(Operands& operands) {
    operands.update(routing);
    operands.read(scales);
  }
  void run(Cpu& /*cpu*/) const {
    for (Choice& choice : routing.choices) choice.weight *= scales[choice.expert];
  }
};

/// Moves each choice's weight to a row of `weights`, and leaves 1 in its place.
struct TakeWeights {
  Routing routing;
  Rows weights;

  void operands(Operands& operands) {
    operands.update(routing);
    operands.overwrite(weights);
  }
  void check() const { detail::require_shape("TakeWeights", weights, routing.choices.size(), 1); }
  void run(Cpu& /*cpu*/) const {
    for (size_t i = 0; i < weights.count; ++i) weights[i][0] = std::exchange(routing.choices[i].weight, 1.0F);
  }
};

}  // namespace tfx::op
