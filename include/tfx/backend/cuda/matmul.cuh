#pragma once

// The kernels of products for many rows, on tensor cores: inputs go to F16, raw sums are made, and an epilogue finishes
// them.
//
// A dot product does not mind the order of its terms. Within each step of 128 columns, both operands take the order in
// which four threads, each with one run, produce them: [piece of 8 columns][run][8].

#include "tfx/backend/cuda/operands.cuh"
#include "tfx/backend/cuda/rowwise.cuh"

namespace tfx::detail::gpu {

inline constexpr uint32_t step_columns = 128, step_pieces = step_columns / 8;

/// Rows in F16, padded with zeros to whole steps. Each is scaled by a power of two, so that it cannot overflow.
struct HalfRows {
  uint4* pieces;
  float* factors;  ///< by row: what its sums have to be multiplied by
  uint32_t steps;
};

struct Narrowing {
  ScaledInput in;
  HalfRows out;
};

__global__ void narrow_rows(const __grid_constant__ Narrowing task) {
  begin_kernel();
  const uint32_t width = low(task.in.rows.width), padded = task.out.steps * step_columns;
  const float* row = row_of(task.in.rows, blockIdx.x);
  float squares = 0, peak = 0;
  for (uint32_t column = 4 * threadIdx.x; column < width; column += 4 * blockDim.x) {
    const Quad values = Quad::load(row, column, width);
    squares += values.squares();
    peak = fmaxf(peak, (values * task.in.weights(column)).peak());
  }
  squares = BlockTeam::sum(squares);
  int exponent;
  frexpf(BlockTeam::max(peak), &exponent);
  exponent = max(exponent - 14, -100);  // The peak lands just below 2^14.
  if (threadIdx.x == 0) task.out.factors[blockIdx.x] = ldexpf(task.in.scale(squares), exponent);

  const Quad scale = Quad::all(ldexpf(1, -exponent));
  auto* quads = reinterpret_cast<uint2*>(task.out.pieces + size_t{blockIdx.x} * task.out.steps * step_pieces);
  for (uint32_t column = 4 * threadIdx.x; column < padded; column += 4 * blockDim.x) {
    const Quad v = Quad::load(row, column, width) * task.in.weights(column) * scale;
    const uint32_t piece =
        column / step_columns * step_pieces + column % run_columns / 8 * 4 + column / run_columns % 4;
    quads[2 * piece + column / 4 % 2] = {pack_halves(v.at[0], v.at[1]), pack_halves(v.at[2], v.at[3])};
  }
}

/// Up to 64 output rows that use one matrix: entries [first, first + count) of an order.
struct Tile {
  static constexpr uint32_t tokens = 64;
  uint32_t matrix, first, count;
};

struct Grouping {
  Selector selector;
  uint32_t outputs, tile_count;
  uint32_t* order;
  Tile* tiles;
};

/// One block sorts the output rows by matrix. Their order within a matrix varies, which changes no result.
__global__ void group_rows(const __grid_constant__ Grouping task) {
  begin_kernel();
  const uint32_t matrices = task.selector.count;
  uint32_t *counts = shared_memory<uint32_t>(), *starts = counts + matrices;
  const auto for_rows = [&](const auto& visit) {
    for (uint32_t row = threadIdx.x; row < task.outputs; row += blockDim.x) {
      if (const uint32_t matrix = task.selector.matrix(row); matrix < matrices) visit(row, matrix);
    }
    __syncthreads();
  };
  for (uint32_t m = threadIdx.x; m < matrices; m += blockDim.x) counts[m] = 0;
  for (uint32_t t = threadIdx.x; t < task.tile_count; t += blockDim.x) task.tiles[t] = {};
  __syncthreads();
  for_rows([&](uint32_t /*row*/, uint32_t matrix) { atomicAdd(&counts[matrix], 1); });
  for (uint32_t m = threadIdx.x; m < matrices; m += blockDim.x) {
    uint32_t start = 0, tile = 0;
    for (uint32_t before = 0; before < m; ++before) {
      start += counts[before];
      tile += (counts[before] + Tile::tokens - 1) / Tile::tokens;
    }
    starts[m] = start;
    for (uint32_t done = 0; done < counts[m]; done += Tile::tokens) {
      task.tiles[tile++] = {m, start + done, min(Tile::tokens, counts[m] - done)};
    }
  }
  __syncthreads();
  for_rows([&](uint32_t row, uint32_t matrix) { task.order[atomicAdd(&starts[matrix], 1)] = row; });
}

/// Raw sums, as [split][output row][stride]. A product with few tiles is split along its columns.
struct Sums {
  float* data = nullptr;
  uint32_t outputs = 0, stride = 0, splits = 1;

  static Sums make(cuda::Queue& queue, size_t matrix_rows, uint32_t outputs, uint32_t splits) {
    const uint32_t stride = narrow(round_up(matrix_rows, 4));
    return {queue.scratch<float>(size_t{splits} * outputs * stride), outputs, stride, splits};
  }

  __device__ float* row(uint32_t split, uint32_t output) const {
    return data + (size_t{split} * outputs + output) * stride;
  }
};

struct TiledProduct {
  static constexpr uint32_t warps = 4, rows = 32 * warps;
  static constexpr uint32_t token_pieces = step_pieces + 4;  ///< padded, so that two tokens share no bank
  static constexpr uint32_t stage_pieces = Tile::tokens * token_pieces;

  /// The splits that give every processor enough to do.
  static uint32_t splits_for(const cuda::Queue& queue, uint32_t blocks, uint32_t steps) {
    constexpr uint32_t blocks_per_processor = 3, least_steps = 2;
    return std::max(1U, std::min(blocks_per_processor * queue.processors() / blocks, steps / least_steps));
  }
  static Grid grid(uint32_t blocks, uint32_t splits) {
    return {dim3(blocks, splits), warps * warp_size, 2 * stage_pieces * sizeof(uint4)};
  }

  Weights weights;
  HalfRows in;
  Sums sums;
  Selector selector;
  const uint32_t* order;  ///< null without a selection, as is `tiles`
  const Tile* tiles;
};

/// A block makes 128 rows of a matrix for one tile. Weights are unpacked straight into fragments, and only the inputs
/// pass through shared memory. `block` counts through the rows of each tile in turn.
template <class Block>
__device__ void multiply_tile(const TiledProduct& task, uint32_t block) {
  const Weights& weights = task.weights;
  const uint32_t row_blocks = (weights.rows + TiledProduct::rows - 1) / TiledProduct::rows, index = block / row_blocks;
  const Tile tile = task.tiles != nullptr
                        ? task.tiles[index]
                        : Tile{0, index * Tile::tokens, min(Tile::tokens, task.sums.outputs - index * Tile::tokens)};
  if (tile.count == 0) return;
  const uint32_t group = lane() / 4, member = lane() % 4;
  const uint32_t row = block % row_blocks * TiledProduct::rows + 32 * warp() + 4 * group;
  const uint32_t first_step = task.in.steps * blockIdx.y / gridDim.y,
                 end_step = task.in.steps * (blockIdx.y + 1) / gridDim.y;

  uint32_t *outputs = block_variable<uint32_t[2 * Tile::tokens]>(), *inputs = outputs + Tile::tokens;
  if (threadIdx.x < Tile::tokens) {
    const uint32_t entry = tile.first + min(threadIdx.x, tile.count - 1);
    outputs[threadIdx.x] = task.order != nullptr ? task.order[entry] : entry;
    inputs[threadIdx.x] = task.selector.input(outputs[threadIdx.x]);
  }
  __syncthreads();
  const auto stage = [](uint32_t step) { return shared_memory<uint4>() + step % 2 * TiledProduct::stage_pieces; };
  const auto fetch = [&](uint32_t step) {
    const uint32_t piece = threadIdx.x % step_pieces;
    for (uint32_t token = threadIdx.x / step_pieces; token / 8 * 8 < tile.count; token += blockDim.x / step_pieces) {
      copy_async(stage(step) + token * TiledProduct::token_pieces + piece,
                 task.in.pieces + (size_t{inputs[token]} * task.in.steps + step) * step_pieces + piece, true);
    }
    close_copy_group();
  };

  float sums[Tile::tokens / 8][2][4]{};
  fetch(first_step);
  for (uint32_t step = first_step; step < end_step; ++step) {
    const Patch<Block> patch = weights.patch<Block>(tile.matrix, row, 4 * step + member);
    await_copies<0>();
    if (step + 1 < end_step) fetch(step + 1);
#pragma unroll
    for (uint32_t piece = 0; piece < 4; ++piece) {
      uint4 a[2][2];  // [quad][pair of rows]
#pragma unroll
      for (uint32_t i = 0; i < 4; ++i) {
        const uint2 even = patch.halves(i % 2 * 2, 2 * piece + i / 2),
                    odd = patch.halves(i % 2 * 2 + 1, 2 * piece + i / 2);
        a[i / 2][i % 2] = {even.x, odd.x, even.y, odd.y};
      }
#pragma unroll
      for (uint32_t n = 0; n < Tile::tokens / 8; ++n) {
        if (n % 2 == 0 && 8 * n >= tile.count) break;
        const uint4 b =
            stage(step)[min(8 * n + group, tile.count - 1) * TiledProduct::token_pieces + 4 * piece + member];
        multiply_add(sums[n][0], a[0][0], b.x, b.y);
        multiply_add(sums[n][1], a[0][1], b.x, b.y);
        multiply_add(sums[n][0], a[1][0], b.z, b.w);
        multiply_add(sums[n][1], a[1][1], b.z, b.w);
      }
    }
  }

#pragma unroll
  for (uint32_t i = 0; i < Tile::tokens / 4; ++i) {
    const uint32_t n = i / 2, odd = i % 2, token = 8 * n + 2 * member + odd;
    if (row >= weights.rows || token >= tile.count) continue;
    *reinterpret_cast<float4*>(task.sums.row(blockIdx.y, outputs[token]) + row) = {
        sums[n][0][odd], sums[n][0][2 + odd], sums[n][1][odd], sums[n][1][2 + odd]};
  }
}

template <class Block>
__global__ void __launch_bounds__(TiledProduct::warps* warp_size, 3)
    multiply_tiles(const __grid_constant__ TiledProduct task) {
  begin_kernel();
  multiply_tile<Block>(task, blockIdx.x);
}

/// A matrix from `first_row` on in F16, for cuBLAS: 32 rows for each block along y.
struct Widening {
  static constexpr uint32_t warps = 4;
  Weights weights;
  uint4* pieces;
  uint32_t first_row, steps;
};

template <class Block>
__global__ void __launch_bounds__(Widening::warps* warp_size) widen_weights(const __grid_constant__ Widening task) {
  begin_kernel();
  const uint32_t step = blockIdx.x * Widening::warps + warp(), row = 32 * blockIdx.y + lane() / 4 * 4,
                 member = lane() % 4;
  if (step >= task.steps) return;
  const Patch<Block> patch = task.weights.patch<Block>(0, task.first_row + row, 4 * step + member);
#pragma unroll
  for (uint32_t i = 0; i < 16; ++i) {
    const uint32_t r = i / 4, piece = i % 4;
    const uint2 first = patch.halves(r, 2 * piece), second = patch.halves(r, 2 * piece + 1);
    task.pieces[(size_t{row + r} * task.steps + step) * step_pieces + 4 * piece + member] = {first.x, first.y, second.x,
                                                                                             second.y};
  }
}

struct Finishing {
  Sums sums, up_sums;
  const float* factors;
  Selector selector;
  Epilogue epilogue;
};

__device__ inline void finish_quad(const Finishing& task, const QuadIndex& at) {
  const auto total = [&](const Sums& sums) {
    Quad sum;
    for (uint32_t split = 0; split < sums.splits; ++split) sum = sum + at.load(sums.row(split, at.row));
    return sum * Quad::all(task.factors[task.selector.input(at.row)]);
  };
  Quad values = total(task.sums);
  const Quad ups = task.epilogue.gated ? total(task.up_sums) : Quad{};
  const uint32_t first_bias = task.selector.first_bias(at.row, at.width);
#pragma unroll
  for (uint32_t i = 0; i < 4; ++i)
    values.at[i] = task.epilogue(values.at[i], ups.at[i], first_bias + min(at.column + i, at.width - 1));
  at.store(values, task.epilogue.out);
}

__global__ void finish_sums(const __grid_constant__ Finishing task) {
  begin_kernel();
  const QuadIndex at(task.epilogue.out.rows);
  if (at.row < task.sums.outputs && task.selector.matrix(at.row) < task.selector.count) finish_quad(task, at);
}

}  // namespace tfx::detail::gpu
