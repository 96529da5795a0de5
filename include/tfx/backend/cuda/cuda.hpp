#pragma once

// Link `tfx::cuda` to use this header. It is plain C++: only cuda.cu needs nvcc.

#include "tfx/backend/device.hpp"

namespace tfx::cuda {

enum class Kernels : uint8_t {
  measured,      ///< those that have been timed on a GPU
  experimental,  ///< for steps of up to 64 rows, those that are meant to replace them; see docs/gpu.md
};

/// The number of GPUs that CUDA sees, which is 0 without a driver.
size_t count();

/// A GPU, by its CUDA index, for `Placement::device`. Throws `ErrorCode::no_device` if there is no driver, no such GPU,
/// or one older than sm_80.
Device open(size_t index = 0, Kernels kernels = Kernels::measured);

}  // namespace tfx::cuda
