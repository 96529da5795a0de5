#pragma once

#include "tfx/backend/placed_ops.hpp"

namespace tfx::detail {

class WeightStore;

/// The operations of one engine, shared between the host and a list of devices. Each store has one device's weights.
std::unique_ptr<PlacedOps> make_placed_ops(std::unique_ptr<Ops> host, std::span<const WeightStore* const> stores);

}  // namespace tfx::detail

#ifndef TFX_COMPILED
#include "tfx/backend/offload/offload-inl.hpp"
#endif
