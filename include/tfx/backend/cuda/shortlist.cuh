#pragma once

// The CUDA form of `op::Shortlist`. Blocks list the best of their parts of a row, and one then lists the best of those.

#include "tfx/backend/cuda/selection.cuh"
#include "tfx/backend/operations/shortlist.hpp"

namespace tfx::detail::gpu {

struct Shortlisting {
  Rows logits, tokens;  ///< Without tokens, each is its logit's index.
  Rows out;             ///< each part's logits, and then each part's tokens
};

/// The grid is (row, part).
__global__ void shortlist_parts(const __grid_constant__ Shortlisting task) {
  begin_kernel();
  const uint32_t first = low(task.logits.width * blockIdx.y / gridDim.y), listed = low(task.out.width) / 2;
  const uint32_t end = low(task.logits.width * (blockIdx.y + 1) / gridDim.y), length = listed / gridDim.y;
  const float* logits = row_of(task.logits, blockIdx.x) + first;
  float* out = row_of(task.out, blockIdx.x) + blockIdx.y * length;
  const auto logit = [&](uint32_t i) { return logits[i] == 0 ? 0.0F : fmaxf(logits[i], -INFINITY); };  // -0 equals 0.
  for_best(end - first, length, logit, [&](uint32_t place, uint32_t i) {
    out[place] = logit(i);
    out[listed + place] =
        task.tokens.width > 0 ? row_of(task.tokens, blockIdx.x)[first + i] : static_cast<float>(first + i);
  });
}

inline void shortlist(const op::Shortlist& op, cuda::Queue& queue) {
  constexpr size_t least_part = 2048;
  const auto launch = [&](const Shortlisting& task, size_t parts) {
    queue.launch_overlapped(shortlist_parts,
                            {dim3(narrow(op.out.count), narrow(parts)), selecting_threads(task.logits.width / parts)},
                            task);
  };
  const size_t parts = op.logits.width / least_part, listed = parts * op.length();
  if (parts <= 1) return launch({op.logits, {}, op.out}, 1);
  const Rows best{queue.scratch<float>(2 * op.out.count * listed), op.out.count, 2 * listed, 2 * listed};
  launch({op.logits, {}, best}, parts);
  launch({best.columns(0, listed), best.columns(listed, listed), op.out}, 1);
}
const cuda::Form shortlist_form(shortlist);

}  // namespace tfx::detail::gpu
