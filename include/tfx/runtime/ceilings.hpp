#pragma once

#include "tfx/backend/device.hpp"
#include "tfx/core/thread_pool.hpp"

namespace tfx {

/// What a machine can do at most. Decoding is bound by the first, and prefill by the second.
struct Ceilings {
  double bytes_per_second = 0;     ///< reading memory
  double products_per_second = 0;  ///< 4-bit by 8-bit multiply-adds, in registers
};

/// Measures with all the pool's threads. It takes about two seconds and 1 GiB.
Ceilings measure_ceilings(ThreadPool& pool, std::string_view simd = {});

/// The bytes per second at which a GPU reads its own memory. It takes up to 4 GiB of that.
double measure_bandwidth(const Device& device);

}  // namespace tfx

#ifndef TFX_COMPILED
#include "tfx/runtime/ceilings-inl.hpp"
#endif
