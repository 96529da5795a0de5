#pragma once

#include "tfx/backend/placed_ops.hpp"

namespace tfx::detail {

class WeightStore;

/// The operations of one engine, shared between the host and the devices that have `weights`.
std::unique_ptr<PlacedOps> make_placed_ops(std::unique_ptr<Ops> host, const WeightStore& weights);

}  // namespace tfx::detail

#ifndef TFX_COMPILED
#include "tfx/backend/offload/offload-inl.hpp"
#endif
