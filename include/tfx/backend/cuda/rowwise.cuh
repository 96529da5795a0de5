#pragma once

// Arithmetic on single values, norms and rotations.

#include "tfx/backend/cuda/channel.cuh"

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

  __device__ Quad load(const float* values) const { return Quad::load(values, column, width); }
  __device__ Quad load(const Rows& rows) const { return load(row_of(rows, row)); }
  __device__ void store(const Quad& values, const Output& out) const {
    (out.add ? values + load(out.rows) : values).store(row_of(out.rows, row), column, width);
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

inline void map(Channel& channel, const Map& map) { channel.launch(map_values, QuadIndex::grid(map.in), map); }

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

struct Normalize {
  Normalization norm;
  Rows in, out;
};

__global__ void normalize_rows(const __grid_constant__ Normalize task) {
  begin_kernel();
  const uint32_t runs = low(task.in.width) / low(task.norm.width), row = blockIdx.x / runs, run = blockIdx.x % runs;
  const size_t first = run * task.norm.width;
  normalize_run<BlockTeam>(task.norm, run, row_of(task.in, row) + first, row_of(task.out, row) + first);
}

inline void normalize(Channel& channel, const Normalization& norm, Rows in, Rows out) {
  const uint32_t threads = std::min(1024U, warp_size * blocks_for(norm.width, 4 * warp_size));
  channel.launch(normalize_rows, {narrow(in.count * (in.width / norm.width)), threads}, {norm, in, out});
}

/// By one warp.
__device__ inline void rotate_head(const Rotation& rotation, uint32_t position, bool is_long, float* head) {
  const float* frequencies = rotation.frequencies_for(is_long).data();
  const uint32_t pairs = low(rotation.frequencies.size());
  for (uint32_t i = lane(); i < pairs; i += warp_size) {
    float sine, cosine;
    sincosf(static_cast<float>(position) * frequencies[i], &sine, &cosine);
    float* first = head + rotation.offset + (rotation.adjacent ? 2 * i : i);
    float* second = first + (rotation.adjacent ? 1 : pairs);
    const float x = *first * rotation.magnitude, y = *second * rotation.magnitude;
    *first = x * cosine - y * sine;
    *second = x * sine + y * cosine;
  }
}

/// A table of records that each have a `first_row`, in order.
template <class Record>
struct ByRow {
  const Record* records;
  size_t count;

  __device__ Record find(uint32_t row) const {
    uint32_t first = 0;
    for (uint32_t end = low(count); end - first > 1;) {
      const uint32_t middle = (first + end) / 2;
      (records[middle].first_row <= row ? first : end) = middle;
    }
    return records[first];
  }
};

struct Rotate {
  Rotation rotation;
  ByRow<Segment> segments;
  Rows x;
};

__global__ void rotate_rows(const __grid_constant__ Rotate task) {
  begin_kernel();
  const Segment segment = task.segments.find(blockIdx.x);
  const size_t size = task.rotation.head_size, offset = blockIdx.x - segment.first_row;
  const uint32_t position = offset < segment.rows ? low(segment.position + offset) : 0;
  for (size_t first = warp() * size; first < task.x.width; first += blockDim.x / warp_size * size) {
    rotate_head(task.rotation, position, segment.is_long, row_of(task.x, blockIdx.x) + first);
  }
}

inline void rotate(Channel& channel, const Rotation& rotation, std::span<const Segment> segments, Rows x) {
  if (segments.empty()) return;
  const uint32_t warps = std::min(16U, narrow(x.width / rotation.head_size));
  channel.launch(rotate_rows, {narrow(x.count), warps * warp_size},
                 {rotation, {channel.table(segments), segments.size()}, x});
}

}  // namespace tfx::detail::gpu
