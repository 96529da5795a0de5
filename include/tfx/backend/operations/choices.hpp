#pragma once

// Operations that only some routers and experts need.

#include <cmath>
#include <utility>

#include "tfx/backend/checks.hpp"
#include "tfx/backend/cpu/cpu.hpp"
#include "tfx/backend/cpu/routing.hpp"
#include "tfx/backend/operations/rowwise.hpp"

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

/// Gives each row's experts the weights sqrt(softplus(logit)), normalised to the sum `scale`. The logits are spoilt.
struct RouteBySqrtSoftplus {
  Vector bias;  ///< optional: it moves the selection, never the weights
  float scale = 1;
  Rows logits;
  Rows chosen;  ///< each row's experts; if it is empty, those with the best scores are chosen
  Routing out;

  void operands(Operands& operands) {
    operands.update(logits);
    operands.read(bias, chosen);
    operands.overwrite(out);
  }
  void check() const {
    Route{{.bias = bias}, logits, out}.check();
    if (chosen.width > 0) detail::require_shape("route", chosen, logits.count, out.per_row);
  }
  void run(Cpu& cpu) const {
    cpu.for_rows(logits.count, 8 * logits.width, [&](size_t row, Scratch& scratch) {
      const std::span<float> scores = logits[row];
      for (float& x : scores) x = std::sqrt(std::max(x, 0.0F) + std::log1p(std::exp(-std::abs(x))));
      const auto experts = scratch.take<uint32_t>(out.per_row);
      if (chosen.width > 0) {
        std::ranges::transform(chosen[row], experts.begin(), [](float e) { return static_cast<uint32_t>(e); });
      } else {
        const auto biased = scratch.take<float>(scores.size());
        for (size_t e = 0; e < scores.size(); ++e) biased[e] = scores[e] + (bias.empty() ? 0 : bias[e]);
        detail::select_best(biased, experts);
      }
      float total = 1e-20F;  // Every score may have underflowed.
      for (const uint32_t expert : experts) total += scores[expert];
      for (size_t i = 0; i < experts.size(); ++i) out[row][i] = {experts[i], scores[experts[i]] * scale / total};
    });
  }
};

}  // namespace tfx::op
