#pragma once

#include "tfx/backend/offload/queue.hpp"
#include "tfx/backend/placed_ops.hpp"

namespace tfx::detail {

/// What an `Accelerator` makes its operations from.
std::unique_ptr<PlacedOps> make_placed_ops(std::unique_ptr<DeviceQueue> queue, std::unique_ptr<Ops> host,
                                           const WeightStore& weights);

}  // namespace tfx::detail

#ifndef TFX_COMPILED
#include "tfx/backend/offload/offload-inl.hpp"
#endif
