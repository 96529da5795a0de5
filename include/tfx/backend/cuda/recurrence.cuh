#pragma once

// The CUDA forms of the operations whose state has a fixed size.

#include "tfx/backend/cuda/rowwise.cuh"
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

// The columns of a head's state do not interact. A warp keeps one in registers, and walks the rows in order.

/// A state of [heads][depth][head_size], as the grid of a recurrence sees it.
struct StateShape {
  static constexpr uint32_t warps = 8, usual_cells = 4, most_cells = 16;
  uint32_t heads, depth, head_size;
};

template <class Op>
struct Recurrence {
  Op op;
  StateShape shape;
};

/// This warp's column, of which each lane has up to `cells`.
template <uint32_t cells>
struct StateColumn {
  __device__ StateColumn(StateView state, const StateShape& shape)
      : index(blockIdx.x * StateShape::warps + warp()), head(index / shape.head_size), shape_(shape) {
    if (!exists()) return;
    first_ = state.values.data() + size_t{head} * shape.depth * shape.head_size + index % shape.head_size;
    for_cells([&](float& cell, uint32_t i) { cell = first_[i * shape.head_size]; });
  }

  __device__ bool exists() const { return head < shape_.heads; }

  template <class Visit>
  __device__ void for_cells(const Visit& visit) {
#pragma unroll
    for (uint32_t c = 0; c < cells; ++c) {
      if (const uint32_t i = c * warp_size + lane(); i < shape_.depth) visit(memory_[c], i);
    }
  }

  /// One row of the delta rule, where `kept(i)` is the decay of a cell. Returns the column's product with `q`.
  template <class Kept>
  __device__ float apply_delta(const float* q, const float* k, float value, float strength, const Kept& kept) {
    float recalled = 0, out = 0;
    for_cells([&](float& cell, uint32_t i) { recalled += (cell *= kept(i)) * k[i]; });
    const float update = strength * (value - warp_sum(recalled));
    for_cells([&](float& cell, uint32_t i) { out += (cell += k[i] * update) * q[i]; });
    return warp_sum(out);
  }

  __device__ void store() {
    for_cells([&](float& cell, uint32_t i) { first_[i * shape_.head_size] = cell; });
  }

  const uint32_t index, head;

 private:
  const StateShape& shape_;
  float* first_ = nullptr;
  float memory_[cells]{};
};

template <class Op>
void launch_recurrence(void (*usual)(Recurrence<Op>), void (*deep)(Recurrence<Op>), const Op& op, size_t heads,
                       size_t depth, cuda::Queue& queue) {
  if (depth > StateShape::most_cells * warp_size) {
    throw Error(ErrorCode::unsupported, "the GPU runs recurrences on keys of up to {}, not {}",
                StateShape::most_cells * warp_size, depth);
  }
  queue.launch_overlapped(depth <= StateShape::usual_cells * warp_size ? usual : deep,
                          {blocks_for(op.out.width, StateShape::warps), StateShape::warps * warp_size},
                          {op, {narrow(heads), narrow(depth), narrow(op.out.width / heads)}});
}

template <uint32_t cells>
__global__ void __launch_bounds__(StateShape::warps* warp_size)
    delta_columns(const __grid_constant__ Recurrence<op::DeltaRule> task) {
  begin_kernel();
  const op::DeltaRule& rule = task.op;
  StateColumn<cells> column(rule.state, task.shape);
  if (!column.exists()) return;
  const uint32_t rows = low(rule.q.count), head = column.head, shared = low(rule.value_heads / rule.key_heads);
  const uint32_t gate = head / shared * 2 * shared + head % shared, key = head / shared * task.shape.depth;
  for (uint32_t first = 0; first < rows; first += warp_size) {
    // Each lane readies the scalars of one row, and keeps that row's result.
    const uint32_t own = min(first + lane(), rows - 1);
    const float step = row_of(rule.gates, own)[gate + shared] + rule.step_bias.data()[head];
    const float decay = expf(rule.decay.data()[head] * softplus(step));
    const float strength = sigmoid(row_of(rule.gates, own)[gate]), value = row_of(rule.v, own)[column.index];
    float result = 0;
#pragma unroll 2
    for (uint32_t t = 0; t < min(warp_size, rows - first); ++t) {
      const auto of_row = [&](float scalar) { return __shfl_sync(whole_warp, scalar, static_cast<int>(t)); };
      const float kept = of_row(decay), row_value = of_row(value), row_strength = of_row(strength);
      const float out = column.apply_delta(row_of(rule.q, first + t) + key, row_of(rule.k, first + t) + key, row_value,
                                           row_strength, [&](uint32_t /*i*/) { return kept; });
      if (lane() == t) result = out;
    }
    if (first + lane() < rows) row_of(rule.out, own)[column.index] = result;
  }
  column.store();
}

inline void delta_rule(const op::DeltaRule& op, cuda::Queue& queue) {
  launch_recurrence(delta_columns<StateShape::usual_cells>, delta_columns<StateShape::most_cells>, op, op.value_heads,
                    op.key_size(), queue);
}
const cuda::Form delta_rule_form(delta_rule);

struct ChannelDecays {
  op::ChannelDeltaRule rule;
  Rows out;
};

/// All the columns of a head share these, so they are made once.
__global__ void channel_decays(const __grid_constant__ ChannelDecays task) {
  begin_kernel();
  const op::ChannelDeltaRule& rule = task.rule;
  const QuadIndex at(task.out);
  if (at.row >= task.out.count) return;
  const Quad steps = at.load(rule.steps) + at.load(rule.step_bias.data());
  at.store(Quad::of([&](uint32_t i) {
             const float decay = rule.decay.data()[min(at.column + i, at.width - 1) / low(rule.size())],
                         x = steps.at[i];
             return expf(rule.lower_bound != 0 ? rule.lower_bound * sigmoid(-decay * x) : decay * softplus(x));
           }),
           task.out);
}

/// Here `steps` holds the decays.
template <uint32_t cells>
__global__ void __launch_bounds__(StateShape::warps* warp_size)
    channel_delta_columns(const __grid_constant__ Recurrence<op::ChannelDeltaRule> task) {
  begin_kernel();
  const op::ChannelDeltaRule& rule = task.op;
  StateColumn<cells> column(rule.state, task.shape);
  if (!column.exists()) return;
  const uint32_t key = column.head * task.shape.depth;
  for (uint32_t row = 0; row < rule.q.count; ++row) {
    const float* decays = row_of(rule.steps, row) + key;
    const float out =
        column.apply_delta(row_of(rule.q, row) + key, row_of(rule.k, row) + key, row_of(rule.v, row)[column.index],
                           sigmoid(row_of(rule.strengths, row)[column.head]), [&](uint32_t i) { return decays[i]; });
    if (lane() == 0) row_of(rule.out, row)[column.index] = out;
  }
  column.store();
}

inline void channel_delta_rule(const op::ChannelDeltaRule& op, cuda::Queue& queue) {
  op::ChannelDeltaRule decayed = op;
  decayed.steps = {queue.scratch<float>(op.q.count * op.q.width), op.q.count, op.q.width, op.q.width};
  queue.launch_overlapped(channel_decays, QuadIndex::grid(op.steps), {op, decayed.steps});
  launch_recurrence(channel_delta_columns<StateShape::usual_cells>, channel_delta_columns<StateShape::most_cells>,
                    decayed, op.decay.size(), op.size(), queue);
}
const cuda::Form channel_delta_rule_form(channel_delta_rule);

template <uint32_t cells>
__global__ void __launch_bounds__(StateShape::warps* warp_size)
    scan_columns(const __grid_constant__ Recurrence<op::SelectiveScan> task) {
  begin_kernel();
  const op::SelectiveScan& scan = task.op;
  StateColumn<cells> column(scan.state, task.shape);
  if (!column.exists()) return;
  const uint32_t head = column.head, group = head / (task.shape.heads / low(scan.groups)) * task.shape.depth;
  for (uint32_t row = 0; row < scan.x.count; ++row) {
    const float step = softplus(row_of(scan.steps, row)[head] + scan.step_bias.data()[head]);
    const float kept = expf(scan.decay.data()[head] * step), x = row_of(scan.x, row)[column.index];
    const float *b = row_of(scan.b, row) + group, *c = row_of(scan.c, row) + group;
    float out = 0;
    column.for_cells([&](float& cell, uint32_t i) { out += (cell = kept * cell + b[i] * (step * x)) * c[i]; });
    out = warp_sum(out) + scan.skip.data()[head] * x;
    if (lane() == 0) row_of(scan.out, row)[column.index] = out;
  }
  column.store();
}

inline void selective_scan(const op::SelectiveScan& op, cuda::Queue& queue) {
  launch_recurrence(scan_columns<StateShape::usual_cells>, scan_columns<StateShape::most_cells>, op, op.heads(),
                    op.state_size(), queue);
}
const cuda::Form selective_scan_form(selective_scan);

}  // namespace tfx::detail::gpu
