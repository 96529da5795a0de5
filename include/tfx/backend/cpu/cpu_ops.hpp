#pragma once

#include <memory>

#include "tfx/backend/cpu/kernels.hpp"
#include "tfx/backend/ops.hpp"
#include "tfx/core/thread_pool.hpp"

namespace tfx::detail {

/// The kernels of the named SIMD target, or of the best one that the system allows if the name is empty.
/// No other target is enabled.
const Kernels& find_kernels(std::string_view target);

/// The operations on the CPU, for matrices that were packed for `kernels`. One thread at a time may call them.
std::unique_ptr<Ops> make_cpu_ops(const Kernels& kernels, std::shared_ptr<ThreadPool> pool);

}  // namespace tfx::detail

#ifndef TFX_COMPILED
#include "tfx/backend/cpu/cpu_ops-inl.hpp"
#endif
