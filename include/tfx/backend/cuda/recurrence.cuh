#pragma once

// The CUDA forms of the operations whose state has a fixed size.

#include "tfx/backend/cuda/kernel.cuh"
#include "tfx/backend/operations/recurrence.hpp"

namespace tfx::detail::gpu {

struct Convolve {
  const float* taps;
  float* history;
  Rows in, out;
  uint32_t past, chunk;  ///< rows of history, and rows for each thread
  const float* bias;     ///< or null
  Elementwise activation;
};

/// A thread has one channel. A chunk is no shorter than the history, so only the first reads it, and then updates it.
__global__ void convolve_rows(const __grid_constant__ Convolve task) {
  begin_kernel();
  const uint32_t width = low(task.in.width), rows = low(task.in.count), channel = blockIdx.y * blockDim.x + threadIdx.x;
  if (channel >= width) return;
  const auto input = [&](uint32_t i) {
    return i < task.past ? task.history[i * width + channel] : row_of(task.in, i - task.past)[channel];
  };
  for (uint32_t row = blockIdx.x * task.chunk; row < min(rows, (blockIdx.x + 1) * task.chunk); ++row) {
    float sum = task.bias != nullptr ? task.bias[channel] : 0;
    for (uint32_t tap = 0; tap <= task.past; ++tap) sum += task.taps[tap * width + channel] * input(row + tap);
    row_of(task.out, row)[channel] = apply(task.activation, sum);
  }
  for (uint32_t i = 0; blockIdx.x == 0 && i < task.past; ++i) task.history[i * width + channel] = input(rows + i);
}

inline void convolve(const op::Convolve& op, cuda::Queue& queue) {
  constexpr uint32_t threads = 128;
  const uint32_t past = narrow(op.history.values.size() / op.in.width), chunk = std::max(8U, past);
  queue.launch_overlapped(convolve_rows,
                          {dim3(blocks_for(op.in.count, chunk), blocks_for(op.in.width, threads)), threads},
                          {op.taps.data(), op.history.values.data(), op.in, op.out, past, chunk,
                           op.bias.empty() ? nullptr : op.bias.data(), op.activation});
}
const cuda::Form convolve_form(convolve);

struct Delta {
  static constexpr uint32_t warps = 8;
  op::DeltaRule rule;
  uint32_t key_size, value_size;
};

/// The columns of a head's state do not interact. A warp keeps one in registers, and walks the rows in order.
template <uint32_t cells>
__global__ void __launch_bounds__(Delta::warps* warp_size) delta_columns(const __grid_constant__ Delta task) {
  begin_kernel();
  const op::DeltaRule& rule = task.rule;
  const uint32_t column = blockIdx.x * Delta::warps + warp(), head = column / task.value_size, rows = low(rule.q.count);
  if (head >= rule.value_heads) return;
  const uint32_t shared = low(rule.value_heads / rule.key_heads), key_head = head / shared;
  const uint32_t gate = key_head * 2 * shared + head % shared;
  float* state = rule.state.values.data() + size_t{head} * task.key_size * task.value_size + column % task.value_size;
  const auto for_cells = [&](const auto& visit) {
#pragma unroll
    for (uint32_t c = 0; c < cells; ++c) {
      if (const uint32_t i = c * warp_size + lane(); i < task.key_size) visit(c, i);
    }
  };

  float memory[cells]{};
  for_cells([&](uint32_t c, uint32_t i) { memory[c] = state[i * task.value_size]; });
  for (uint32_t first = 0; first < rows; first += warp_size) {
    // Each lane readies the scalars of one row, and keeps that row's result.
    const uint32_t own = min(first + lane(), rows - 1);
    const float step = row_of(rule.gates, own)[gate + shared] + rule.step_bias.data()[head];
    const float decay = expf(rule.decay.data()[head] * (step > 20 ? step : log1pf(expf(step))));
    const float strength = sigmoid(row_of(rule.gates, own)[gate]), value = row_of(rule.v, own)[column];
    float result = 0;
#pragma unroll 2
    for (uint32_t t = 0; t < min(warp_size, rows - first); ++t) {
      const auto of_row = [&](float scalar) { return __shfl_sync(whole_warp, scalar, static_cast<int>(t)); };
      const float *q = row_of(rule.q, first + t) + key_head * task.key_size,
                  *k = row_of(rule.k, first + t) + key_head * task.key_size;
      const float kept = of_row(decay);
      float keys[cells]{}, recalled = 0, out = 0;
      for_cells([&](uint32_t c, uint32_t i) { recalled += (memory[c] *= kept) * (keys[c] = k[i]); });
      const float update = of_row(strength) * (of_row(value) - warp_sum(recalled));
      for_cells([&](uint32_t c, uint32_t i) { out += (memory[c] += keys[c] * update) * q[i]; });
      out = warp_sum(out);
      if (lane() == t) result = out;
    }
    if (first + lane() < rows) row_of(rule.out, own)[column] = result;
  }
  for_cells([&](uint32_t c, uint32_t i) { state[i * task.value_size] = memory[c]; });
}

inline void delta_rule(const op::DeltaRule& rule, cuda::Queue& queue) {
  constexpr uint32_t usual_cells = 4, most_cells = 16;
  const uint32_t key_size = narrow(rule.key_size());
  if (key_size > most_cells * warp_size) {
    throw Error(ErrorCode::unsupported, "the GPU runs the delta rule on keys of up to {}, not {}",
                most_cells * warp_size, key_size);
  }
  queue.launch_overlapped(key_size <= usual_cells * warp_size ? delta_columns<usual_cells> : delta_columns<most_cells>,
                          {blocks_for(rule.v.width, Delta::warps), Delta::warps * warp_size},
                          {rule, key_size, narrow(rule.value_size())});
}
const cuda::Form delta_rule_form(delta_rule);

}  // namespace tfx::detail::gpu
