// The optional CUDA forms. Without this file, the modifier and the kernel run on the host in a GPU's model.

#include <tfx/backend/cuda/attention.cuh>
#include <tfx/backend/cuda/kernel.cuh>

#include "own_kernels/delta_rule.hpp"
#include "own_kernels/sink_and_bias.hpp"

namespace own {
namespace {

/// Columns of the state do not interact, so each thread takes one through all the rows.
__global__ void advance(const DeltaRule op) {
  const size_t column = blockIdx.x * blockDim.x + threadIdx.x, keys = op.key_size(), width = op.value_size();
  if (column >= op.v.width) return;
  const size_t head = column / width, first_key = head / op.group() * keys;
  float* state = &op.state.values[head * keys * width + column % width];
  for (size_t row = 0; row < op.q.count; ++row) {
    const float *q = &op.q[row][first_key], *k = &op.k[row][first_key];
    const float decay = op.decay(row, head);
    float recalled = 0, out = 0;
    for (size_t i = 0; i < keys; ++i) recalled += state[i * width] * k[i];
    const float change = op.strength(row, head) * (op.v[row][column] - decay * recalled);
    for (size_t i = 0; i < keys; ++i) {
      state[i * width] = decay * state[i * width] + k[i] * change;
      out += state[i * width] * q[i];
    }
    op.out[row][column] = out;
  }
}

void launch(const DeltaRule& op, tfx::cuda::Queue& queue) {
  constexpr uint32_t threads = 64;
  queue.launch(advance, {static_cast<uint32_t>((op.v.width + threads - 1) / threads), threads}, op);
}

const tfx::cuda::Form delta_rule_form(launch);
const tfx::cuda::Form attention_form(tfx::cuda::attend<SinkAndBias>);

}  // namespace
}  // namespace own
