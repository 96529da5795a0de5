#pragma once

#include <tfx/tfx.hpp>

#include "own_kernels/delta_rule.hpp"
#include "own_kernels/sink_and_bias.hpp"

namespace own {

using Attention = tfx::Attention<tfx::Rope<tfx::Halves>, tfx::QkNorm<tfx::RmsNorm>, SinkAndBias>;
using Recurrence = tfx::GatedDeltaNet<tfx::RmsNorm, DeltaRule>;

/// Three recurrent layers, and then one of attention.
using Hybrid =
    tfx::Family<"hybrid",
                tfx::Block<tfx::RmsNorm, tfx::OneOf<Recurrence, Attention>, tfx::GatedFfn<tfx::Silu>, tfx::Sequential>>;

}  // namespace own
