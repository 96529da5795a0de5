#pragma once

// Arithmetic on single values, norms and rotations.

#include "tfx/backend/cuda/kernel.cuh"
#include "tfx/backend/operations/rowwise.hpp"

namespace tfx::detail::gpu {

/// Thread i of the grid gets quad i of some rows.
struct QuadIndex {
  static constexpr uint32_t threads = 256;

  static Grid grid(const Rows& rows) {
    return {blocks_for(narrow(rows.count * ceil_div(rows.width, 4)), threads), threads};
  }

  __device__ explicit QuadIndex(const Rows& rows) : width(low(rows.width)) {
    const uint32_t index = blockIdx.x * threads + threadIdx.x, per_row = (width + 3) / 4;
    row = index / per_row;
    column = index % per_row * 4;
  }

  __device__ QuadIndex(const Rows& rows, uint32_t own_row, uint32_t first_column)
      : width(low(rows.width)), row(own_row), column(first_column) {}

  __device__ Quad load(const float* values) const { return Quad::load(values, column, width); }
  __device__ Quad load(const Rows& rows) const { return load(row_of(rows, row)); }
  __device__ void store(const Quad& values, const Rows& out) const { values.store(row_of(out, row), column, width); }
  __device__ void store(const Quad& values, const Output& out) const {
    store(out.add ? values + load(out.rows) : values, out.rows);
  }

  uint32_t width, row, column;
};

/// out = function(scale * in * factors), where factors of width 1 stand for whole rows and none for ones.
struct Map {
  Rows in;
  Output out;
  float scale = 1;
  Rows factors{};
  Elementwise function{};
};

__global__ void map_values(const __grid_constant__ Map map) {
  begin_kernel();
  const QuadIndex at(map.in);
  if (at.row >= map.in.count) return;
  Quad values = at.load(map.in) * Quad::all(map.scale);
  if (map.factors.width == 1) values = values * Quad::all(*row_of(map.factors, at.row));
  if (map.factors.width > 1) values = values * at.load(map.factors);
  at.store(apply(map.function, values), map.out);
}

inline void map(const Map& map, cuda::Queue& queue) {
  queue.launch_overlapped(map_values, QuadIndex::grid(map.in), map);
}

inline void copy_rows(const op::Copy& op, cuda::Queue& queue) { map({op.in, op.out, op.scale}, queue); }
inline void multiply_rows(const op::Multiply& op, cuda::Queue& queue) { map({op.x, op.x, 1, op.factors}, queue); }
inline void activate_rows(const op::Activate& op, cuda::Queue& queue) { map({op.x, op.x, 1, {}, op.function}, queue); }
const cuda::Form copy_form(copy_rows);
const cuda::Form multiply_form(multiply_rows);
const cuda::Form activate_form(activate_rows);

__global__ void gate_values(const __grid_constant__ op::Gate task) {
  begin_kernel();
  const QuadIndex at(task.ups);
  if (at.row >= task.ups.count) return;
  const Quad gates = at.load(task.gates);
  Quad values = at.load(task.ups);
#pragma unroll
  for (uint32_t i = 0; i < 4; ++i) values.at[i] = apply(task.function, gates.at[i], values.at[i]);
  at.store(values, task.ups);
}

inline void gate(const op::Gate& op, cuda::Queue& queue) {
  queue.launch_overlapped(gate_values, QuadIndex::grid(op.ups), op);
}
const cuda::Form gate_form(gate);

template <class Team>
__device__ void normalize_run(const Normalization& norm, uint32_t run, const float* in, float* out) {
  const uint32_t width = low(norm.width);
  const auto of_run = [&](Vector v) { return v.data() + (v.size() > width ? run * width : 0); };
  float mean = 0, squares = 0;
  if (norm.centred) {
    for (uint32_t i = Team::rank(); i < width; i += Team::size()) mean += in[i];
    mean = Team::sum(mean) / static_cast<float>(width);
  }
  for (uint32_t i = Team::rank(); i < width; i += Team::size()) squares += (in[i] - mean) * (in[i] - mean);
  const float scale = rsqrtf(Team::sum(squares) / static_cast<float>(width) + norm.epsilon);
  for (uint32_t i = Team::rank(); i < width; i += Team::size()) {
    out[i] = (in[i] - mean) * scale * (norm.weight.empty() ? 1 : of_run(norm.weight)[i]) +
             (norm.bias.empty() ? 0 : of_run(norm.bias)[i]);
  }
}

__global__ void normalize_rows(const __grid_constant__ op::Normalize task) {
  begin_kernel();
  const uint32_t runs = low(task.in.width) / low(task.norm.width), row = blockIdx.x / runs, run = blockIdx.x % runs;
  const size_t first = run * task.norm.width;
  normalize_run<BlockTeam>(task.norm, run, row_of(task.in, row) + first, row_of(task.out, row) + first);
}

inline void normalize(const op::Normalize& op, cuda::Queue& queue) {
  const uint32_t threads = std::min(1024U, warp_size * blocks_for(op.norm.width, 4 * warp_size));
  queue.launch_overlapped(normalize_rows, {narrow(op.in.count * (op.in.width / op.norm.width)), threads}, op);
}
const cuda::Form normalize_form(normalize);

/// One warp rotates one head of a row. Without coordinates, every pair turns by the row's position.
__device__ inline void rotate_head(const Rotation& rotation, const PlainSegment& segment,
                                   std::span<const Coordinates> coordinates, uint32_t row, float* head) {
  const float* frequencies = rotation.frequencies_for(segment.is_long).data();
  const uint32_t pairs = low(rotation.frequencies.size()), offset = row - segment.first_row;
  const int32_t position = offset < segment.rows ? static_cast<int32_t>(segment.position + offset) : 0;
  for (uint32_t i = lane(); i < pairs; i += warp_size) {
    float sine, cosine;
    const int32_t place = coordinates.empty() ? position : coordinates[row][rotation.axis_of(i)];
    sincosf(static_cast<float>(place) * frequencies[i], &sine, &cosine);
    float* first = head + rotation.offset + (rotation.adjacent ? 2 * i : i);
    float* second = first + (rotation.adjacent ? 1 : pairs);
    const float x = *first * rotation.magnitude, y = *second * rotation.magnitude;
    *first = x * cosine - y * sine;
    *second = x * sine + y * cosine;
  }
}

/// The last segment that starts at or before `row`.
template <class Segments>
__device__ auto segment_at(const Segments& segments, uint32_t row) {
  uint32_t first = 0;
  for (uint32_t end = low(segments.size()); end - first > 1;) {
    const uint32_t middle = (first + end) / 2;
    (segments[middle].first_row <= row ? first : end) = middle;
  }
  return segments[first];
}

__global__ void rotate_rows(const __grid_constant__ op::Rotate task) {
  begin_kernel();
  const PlainSegment segment = segment_at(task.segments, blockIdx.x);
  const size_t size = task.rotation.head_size;
  for (size_t first = warp() * size; first < task.x.width; first += blockDim.x / warp_size * size) {
    rotate_head(task.rotation, segment, task.coordinates, blockIdx.x, row_of(task.x, blockIdx.x) + first);
  }
}

inline void rotate(const op::Rotate& op, cuda::Queue& queue) {
  if (op.segments.empty()) return;
  const uint32_t warps = std::min(16U, narrow(op.x.width / op.rotation.head_size));
  queue.launch_overlapped(rotate_rows, {narrow(op.x.count), warps * warp_size}, op);
}
const cuda::Form rotate_form(rotate);

}  // namespace tfx::detail::gpu
