#pragma once

// The CUDA forms of the operations of hyper-connections.

#include "tfx/backend/cuda/rowwise.cuh"
#include "tfx/backend/operations/streams.hpp"

namespace tfx::detail::gpu {

/// One warp makes a square matrix of logits doubly stochastic, with a lane for each of its rows or columns.
__device__ inline void sinkhorn(float* matrix, uint32_t n, uint32_t iterations, float epsilon) {
  const auto normalize = [&](uint32_t between_lines, uint32_t along_line) {
    __syncwarp();
    for (uint32_t line = lane(); line < n; line += warp_size) {
      float *first = matrix + line * between_lines, total = 0;
      for (uint32_t i = 0; i < n; ++i) total += first[i * along_line];
      for (uint32_t i = 0; i < n; ++i) first[i * along_line] /= total + epsilon;
    }
  };
  for (uint32_t line = lane(); line < n; line += warp_size) {
    float *row = matrix + line * n, peak = -INFINITY, total = 0;
    for (uint32_t i = 0; i < n; ++i) peak = fmaxf(peak, row[i]);
    for (uint32_t i = 0; i < n; ++i) total += row[i] = expf(row[i] - peak);
    for (uint32_t i = 0; i < n; ++i) row[i] = row[i] / total + epsilon;
  }
  for (uint32_t iteration = 0; iteration < iterations; ++iteration) {
    if (iteration > 0) normalize(n, 1);
    normalize(1, n);
  }
}

/// A warp for each row.
__global__ void constrain_rows(const __grid_constant__ op::ConstrainStreamWeights task) {
  begin_kernel();
  const uint32_t streams = low(task.streams), width = low(task.x.width);
  float *row = row_of(task.x, blockIdx.x), *values = shared_memory<float>();
  for (uint32_t i = lane(); i < width; i += warp_size) {
    const uint32_t part = min(i / streams, 2U);
    const float logit = row[i] * task.scales.data()[part] + task.bias.data()[i];
    values[i] = part == 0 ? sigmoid(logit) + task.epsilon : part == 1 ? 2 * sigmoid(logit) : logit;
  }
  __syncwarp();
  if (task.scales.size() > 1) sinkhorn(values + 2 * streams, streams, low(task.iterations), task.epsilon);
  __syncwarp();
  for (uint32_t i = lane(); i < width; i += warp_size) row[i] = values[i];
}

inline void constrain_stream_weights(const op::ConstrainStreamWeights& op, cuda::Queue& queue) {
  queue.launch_overlapped(constrain_rows, {narrow(op.x.count), warp_size, narrow(op.x.width * sizeof(float))}, op);
}
const cuda::Form constrain_stream_weights_form(constrain_stream_weights);

/// The sum over `count` streams of a row, of this thread's quad times a weight. The weights are `stride` apart.
__device__ inline Quad mix_streams(const QuadIndex& at, const float* streams, const float* weights, uint32_t count,
                                   uint32_t stride) {
  Quad sum;
  for (uint32_t i = 0; i < count; ++i) sum = sum + at.load(streams + i * at.width) * Quad::all(weights[i * stride]);
  return sum;
}

__global__ void read_stream_rows(const __grid_constant__ op::ReadStreams task) {
  begin_kernel();
  const QuadIndex at(task.out);
  if (at.row >= task.out.count) return;
  at.store(mix_streams(at, row_of(task.streams, at.row), row_of(task.weights, at.row), low(task.weights.width), 1),
           task.out);
}

inline void read_streams(const op::ReadStreams& op, cuda::Queue& queue) {
  queue.launch_overlapped(read_stream_rows, QuadIndex::grid(op.out), op);
}
const cuda::Form read_streams_form(read_streams);

struct StreamUpdate {
  op::WriteStreams op;
  Rows before;  ///< a copy of the streams, if they are mixed
};

__global__ void write_stream_rows(const __grid_constant__ StreamUpdate task) {
  begin_kernel();
  const auto& [streams, weights, mixing, in] = task.op;
  const QuadIndex at(in);
  if (at.row >= in.count) return;
  const uint32_t count = low(weights.width);
  for (uint32_t j = 0; j < count; ++j) {
    float* stream = row_of(streams, at.row) + j * at.width;
    const Quad kept = mixing.width == 0
                          ? at.load(stream)
                          : mix_streams(at, row_of(task.before, at.row), row_of(mixing, at.row) + j, count, count);
    (kept + at.load(in) * Quad::all(row_of(weights, at.row)[j])).store(stream, at.column, at.width);
  }
}

inline void write_streams(const op::WriteStreams& op, cuda::Queue& queue) {
  Rows before{};
  if (op.mixing.width > 0) {
    before = {queue.scratch<float>(op.streams.count * op.streams.width), op.streams.count, op.streams.width,
              op.streams.width};
    map({op.streams, before}, queue);
  }
  queue.launch_overlapped(write_stream_rows, QuadIndex::grid(op.in), {op, before});
}
const cuda::Form write_streams_form(write_streams);

}  // namespace tfx::detail::gpu
