#pragma once

#include "tfx/runtime/random_model.hpp"

namespace tfx {

/// Whether a model gives the same logits however its tokens are fed.
struct Conformance {
  /// One way to feed the tokens, and how far its logits strayed.
  struct Check {
    std::string name;
    double error;  ///< relative L2 distance from the run that is fed whole, at the worst position
  };

  /// A right model is far below this: only the order of float additions and the F16 cache's rounding may differ.
  /// On a GPU that holds only for small matrices of floats, such as a `RandomModel`'s.
  static constexpr double tolerance = 1e-3;

  std::vector<Check> checks;

  /// Whether every check is within the tolerance.
  bool passed() const {
    return std::ranges::all_of(checks, [](const Check& check) { return check.error <= tolerance; });
  }
  /// A line for each check.
  std::string report() const;
};

/// Compares a run that is fed whole with runs that are chunked, fed token by token, batched with other sequences,
/// rewound, cancelled and resumed, forked, saved to a temporary file and restored, and split by layers. A model
/// that is not causal gets only whole sequences. Named inputs are made up, and without a head the hidden states count.
Conformance check_conformance(const Model& model, uint64_t seed = 1);

/// The same on two tiny random models of a family, whose layers take each alternative of each `OneOf` in turn.
/// Give `recipe.keys` whatever keys your own policies require.
template <class F>
Conformance check_conformance(RandomModel recipe = {}) {
  Conformance all;
  for (const size_t offset : {0U, 1U}) {
    recipe.choice_offset = offset;
    Conformance one = check_conformance(make_random_model<F>(recipe), recipe.seed + offset);
    for (Conformance::Check& check : one.checks) check.name = fmt::format("model {}, {}", offset + 1, check.name);
    all.checks.insert(all.checks.end(), one.checks.begin(), one.checks.end());
  }
  return all;
}

}  // namespace tfx

#ifndef TFX_COMPILED
#include "tfx/runtime/conformance-inl.hpp"
#endif
