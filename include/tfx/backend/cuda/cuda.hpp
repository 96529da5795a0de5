#pragma once

// Link `tfx::cuda` to use this header. It is plain C++: only cuda.cu needs nvcc.

#include "tfx/backend/device.hpp"

namespace tfx::cuda {

/// A GPU, by its CUDA index, for `Placement::device`. Throws `ErrorCode::no_device` if there is no driver, no such GPU,
/// or one older than sm_80.
Device open(size_t index = 0);

}  // namespace tfx::cuda
