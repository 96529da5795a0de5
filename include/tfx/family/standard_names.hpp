#pragma once

#include "tfx/family/import.hpp"

namespace tfx {

/// Option: the prediction layer of DeepSeek-V3, which GLM and Qwen have adopted, with any further options.
template <class... Options>
using MultiTokenPrediction = Predictor<Prologue<JoinTargetStates<RmsNorm>>, Options...>;

}  // namespace tfx

namespace tfx::hf {

/// Imports the names that transformers gave Llama and has kept for most families since. A family's header adds its own.
void import_standard_names(Checkpoint& checkpoint);

/// Does the same for mixtures of experts, whose tensors lie under the module `mlp`. Experts may be apart or stacked.
void import_standard_experts(Checkpoint& checkpoint);

/// Keeps the folder's first prediction layer, as the block after the last, and passes over any others. It may be stored
/// as in DeepSeek-V3 or, under `mtp`, as in Qwen3-Next. This comes before `import_standard_names`.
void import_prediction_layer(Checkpoint& checkpoint);

/// Refuses scales and groups, for a family whose router has no scale and no groups.
inline void require_plain_routing(const Checkpoint& checkpoint) {
  require_values(checkpoint, {{"routed_scaling_factor", 1}, {"n_group", 1}});
}

}  // namespace tfx::hf

#ifndef TFX_COMPILED
#include "tfx/family/standard_names-inl.hpp"
#endif
