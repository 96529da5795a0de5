#pragma once

// Products for a few rows, which run at the speed of memory. One kernel norms and rounds the input, multiplies it by up
// to three matrices or gated pairs in any formats, and finishes the results.
//
// A block owns some panels of one job. Its warps form teams, a team takes one panel at a time, and each member takes
// slices of 256 columns: 4 threads across the 16 rows, by 8 runs. Weights are requested into L2 well ahead, starting
// while the kernel before is still running, so that memory stays busy from one kernel to the next.

#include "tfx/backend/cuda/operands.cuh"

namespace tfx::detail::gpu {

struct MatVec {
  static constexpr uint32_t slice_runs = 8, most_tokens = 4;
  /// A kernel that holds two patches in each thread needs twice the registers, and so it has half the threads.
  static constexpr uint32_t usual_warps = 16, double_buffered_warps = 8;
  static constexpr uint32_t slice_columns = slice_runs * run_columns;
  /// Bytes for each block: over all processors, a few microseconds of reading and well within L2.
  static constexpr uint32_t lookahead = 64 << 10;

  struct Job {
    Weights first, up;
    Epilogue epilogue;
    uint32_t first_block = UINT32_MAX;

    __device__ const Weights& weights(uint32_t half) const { return half == 0 ? first : up; }
  };

  /// Offsets in shared memory, in bytes. The inputs come first.
  struct Shared {
    uint32_t runs, partials, squares, end;
  };

  ScaledInput in;
  Selector selector;
  Job first, second, third;
  Shared shared;
  uint32_t teams, team_warps, block_panels;
};

/// One block's weights, as if its one or two matrices were a single range.
class Lookahead {
 public:
  __device__ Lookahead(const MatVec::Job& job, uint32_t matrix, uint32_t first_row, uint32_t rows) {
#pragma unroll
    for (uint32_t i = 0; i < 2; ++i) {
      starts_[i] =
          job.weights(i).data + matrix * job.weights(i).matrix_bytes + size_t{first_row} * job.weights(i).row_bytes;
      sizes_[i] = rows * job.weights(i).row_bytes;
    }
  }

  __device__ const std::byte* start(uint32_t i) const { return i == 0 ? starts_[0] : starts_[1]; }
  __device__ uint32_t offset_of(uint32_t i) const { return i == 0 ? 0 : sizes_[0]; }

  __device__ void request(uint32_t offset, uint32_t bytes) const {
    constexpr uint32_t most = 512 << 10;  // for one instruction
#pragma unroll
    for (uint32_t i = 0; i < 2; ++i) {
      const uint32_t first = max(offset, offset_of(i)), end = min(offset + bytes, offset_of(i) + sizes_[i]);
      if (first < end) prefetch(starts_[i] + (first - offset_of(i)), min(end - first, most));
    }
  }

 private:
  const std::byte* starts_[2];
  uint32_t sizes_[2];
};

/// The formats are all coded, all floats, or `Decoded`.
template <uint32_t tokens, class Formats>
class MatVecBlock {
 public:
  static constexpr bool double_buffered = boost::mp11::mp_contains<FormatMixes, Formats>::value;
  static constexpr uint32_t warps = double_buffered ? MatVec::double_buffered_warps : MatVec::usual_warps;
  static constexpr uint32_t threads = warps * warp_size;

  __device__ explicit MatVecBlock(const MatVec& task)
      : task_(task),
        job_(blockIdx.x >= task.third.first_block    ? task.third
             : blockIdx.x >= task.second.first_block ? task.second
                                                     : task.first),
        columns_(low(task.in.rows.width)),
        first_row_((blockIdx.x - job_.first_block) * task.block_panels * resident_lanes),
        panels_(min(task.block_panels, (job_.first.rows - first_row_ + resident_lanes - 1) / resident_lanes)) {}

  __device__ void run() const {
    if (task_.selector.choices != nullptr) await_predecessor();
    const uint32_t matrix = task_.selector.matrix(blockIdx.y);
    if (matrix >= task_.selector.count) return await_predecessor();

    const Lookahead ahead(job_, matrix, first_row_, panels_ * resident_lanes);
    constexpr uint32_t request_bytes = 4096, line_floats = 32;
    for (uint32_t i = threadIdx.x * line_floats; task_.in.weight != nullptr && i < columns_;
         i += blockDim.x * line_floats) {
      prefetch_line(task_.in.weight + i);
    }
    for (uint32_t at = warp() * request_bytes; at < MatVec::lookahead; at += warps * request_bytes) {
      ahead.request(at, request_bytes);
    }
    await_predecessor();
    admit_successor();  // Only now, so that no more than two of these kernels compete for L2.

#pragma unroll 1
    for (uint32_t token = 0; token < tokens; ++token) prepare(token);
    __syncthreads();
#pragma unroll 1
    for (uint32_t half = 0; half < (job_.epilogue.gated ? 2U : 1U); ++half) {
      job_.weights(half).with_format(Formats{}, [&]<class Block>(std::type_identity<Block>) {
        if constexpr (double_buffered) {
          multiply_double_buffered<Block>(ahead, half);
        } else {
          multiply<Block>(ahead, half, matrix);
        }
      });
    }
    __syncthreads();
    finish();
  }

 private:
  static constexpr bool coded = CodedBlock<boost::mp11::mp_front<Formats>>;

  template <class T>
  __device__ static T* shared(uint32_t offset) {
    return reinterpret_cast<T*>(shared_memory<std::byte>() + offset);
  }
  __device__ uint32_t padded_columns() const { return (columns_ + 3) / 4 * 4; }
  __device__ uint32_t output_row(uint32_t token) const { return blockIdx.y * tokens + token; }

  /// [half][panel][member][token][row]
  __device__ float* partials(uint32_t half, uint32_t panel, uint32_t member, uint32_t token) const {
    return shared<float>(task_.shared.partials) +
           (((half * task_.block_panels + panel) * task_.team_warps + member) * tokens + token) * resident_lanes;
  }

  /// Brings one input row to shared memory, and its sum of squares.
  __device__ void prepare(uint32_t token) const {
    constexpr uint32_t batch = 4, stride = 4 * threads;  // loads that wait for memory together
    const uint32_t output = min(output_row(token), low(job_.epilogue.out.rows.count) - 1);
    const float* row = row_of(task_.in.rows, task_.selector.input(output));
    float squares = 0;
    for (uint32_t first = 4 * warp_size * warp(); first < columns_; first += batch * stride) {
      Quad values[batch], weights[batch];
#pragma unroll
      for (uint32_t i = 0; i < batch; ++i) {
        if (first + i * stride >= columns_) break;
        values[i] = Quad::load(row, first + i * stride + 4 * lane(), columns_);
        weights[i] = task_.in.weights(first + i * stride + 4 * lane());
      }
#pragma unroll
      for (uint32_t i = 0; i < batch; ++i) {
        if (first + i * stride >= columns_) break;
        squares += values[i].squares();
        store_input(token, first + i * stride + 4 * lane(), values[i] * weights[i]);
      }
    }
    squares = warp_sum(squares);
    if (lane() == 0) shared<float>(task_.shared.squares)[token * warps + warp()] = squares;
  }

  __device__ void store_input(uint32_t token, uint32_t column, const Quad& values) const {
    if constexpr (coded) {
      const float peak = warp_max<8>(values.peak()), inverse = peak > 0 ? __fdividef(127, peak) : 0;
      uint32_t word = 0;
#pragma unroll
      for (uint32_t i = 0; i < 4; ++i)
        word |= (static_cast<uint32_t>(__float2int_rn(values.at[i] * inverse)) & 0xff) << 8 * i;
      const int sum = warp_sum<4>(__dp4a(static_cast<int>(word), 0x01010101, 0));
      const int other_sum = __shfl_xor_sync(whole_warp, sum, 4);
      if (column >= columns_) return;
      shared<uint32_t>(0)[(token * columns_ + column) / 4] = word;
      if (column % run_columns != 0) return;
      shared<InputRun>(task_.shared.runs)[(token * columns_ + column) / run_columns] = {
          peak * (1.0F / 127), {static_cast<int16_t>(sum), static_cast<int16_t>(other_sum)}};
    } else if (column < columns_) {
      values.store(shared<float>(0) + token * padded_columns(), column, padded_columns());
    }
  }

  template <class Block>
  __device__ void multiply(const Lookahead& ahead, uint32_t half, [[maybe_unused]] uint32_t matrix) const {
    const Weights& weights = job_.weights(half);
    const uint32_t member = warp() / task_.teams, panel_bytes = weights.row_bytes * resident_lanes;
    for (uint32_t panel = warp() % task_.teams; panel < panels_; panel += task_.teams) {
      if (member == 0) ahead.request(ahead.offset_of(half) + panel * panel_bytes + MatVec::lookahead, panel_bytes);
      float sums[tokens][4]{};
      for (uint32_t slice = member; slice * MatVec::slice_columns < columns_; slice += task_.team_warps) {
        if constexpr (std::same_as<Block, Decoded>) {
          add_decoded_slice(weights, matrix, first_row_ + panel * resident_lanes, slice, sums);
        } else {
          add_slice<Block>(weights, ahead.start(half) + panel * panel_bytes, slice, sums);
        }
      }
#pragma unroll
      for (uint32_t token = 0; token < tokens; ++token) store_sums(sums[token], partials(half, panel, member, token));
    }
  }

  /// The same for one token, where a thread's next weights are on their way to its registers while it multiplies.
  template <class Block>
  __device__ void multiply_double_buffered(const Lookahead& ahead, uint32_t half) const {
    const uint32_t member = warp() / task_.teams, panel_bytes = job_.weights(half).row_bytes * resident_lanes;
    const uint32_t runs = columns_ / run_columns, first_run = member * MatVec::slice_runs + lane() / 4;
    const auto load = [&](uint32_t panel, uint32_t run) {
      return Patch<Block>(ahead.start(half) + min(panel, panels_ - 1) * panel_bytes, resident_lanes, lane() % 4 * 4,
                          min(run, runs - 1), columns_);
    };
    uint32_t panel = warp() % task_.teams, run = first_run;
    Patch<Block> next = load(panel, run);
    float sums[4]{};
    while (panel < panels_) {
      const Patch<Block> patch = next;
      const uint32_t further = run + task_.team_warps * MatVec::slice_runs;
      const bool ends_panel = further - lane() / 4 >= runs;
      next = load(ends_panel ? panel + task_.teams : panel, ends_panel ? first_run : further);
      if (run < runs) patch.add_products(shared<uint4>(0) + 2 * run, shared<InputRun>(task_.shared.runs)[run], sums);
      run = ends_panel ? first_run : further;
      if (!ends_panel) continue;
      if (member == 0) ahead.request(ahead.offset_of(half) + panel * panel_bytes + MatVec::lookahead, panel_bytes);
      store_sums(sums, partials(half, panel, member, 0));
      sums[0] = sums[1] = sums[2] = sums[3] = 0;
      panel += task_.teams;
    }
  }

  __device__ void add_decoded_slice(const Weights& weights, uint32_t matrix, uint32_t first_row, uint32_t slice,
                                    float (&sums)[tokens][4]) const {
    const uint32_t end = min(columns_, (slice + 1) * MatVec::slice_columns);
    for (uint32_t column = slice * MatVec::slice_columns + lane() / 4 * 4; column < end; column += run_columns) {
#pragma unroll
      for (uint32_t row = 0; row < 4; ++row) {
        const Quad four = weights.decode(matrix, first_row + lane() % 4 * 4 + row, column);
#pragma unroll
        for (uint32_t i = 0; i < 4 * tokens; ++i) {
          sums[i / 4][row] += four.at[i % 4] * shared<float>(0)[i / 4 * padded_columns() + column + i % 4];
        }
      }
    }
  }

  template <class Block>
  __device__ void add_slice(const Weights& weights, const std::byte* panel, uint32_t slice,
                            float (&sums)[tokens][4]) const {
    const uint32_t row = lane() % 4 * 4;
    if constexpr (coded) {
      const uint32_t run = slice * MatVec::slice_runs + lane() / 4, runs = columns_ / run_columns;
      if (run >= runs) return;
      const Patch<Block> patch(panel, resident_lanes, row, run, columns_);
#pragma unroll
      for (uint32_t token = 0; token < tokens; ++token) {
        patch.add_products(shared<uint4>(0) + 2 * (token * runs + run),
                           shared<InputRun>(task_.shared.runs)[token * runs + run], sums[token]);
      }
    } else {  // A streamed matrix may have narrower panels, so that these 16 rows span several.
      const uint32_t lanes = weights.lanes, end = min(columns_, (slice + 1) * MatVec::slice_columns);
      panel += row / lanes * lanes * weights.row_bytes + row % lanes * sizeof(Block);
#pragma unroll 8
      for (uint32_t column = slice * MatVec::slice_columns + lane() / 4; column < end; column += 8) {
        const Quad four = load_column<Block>(panel + column * lanes * sizeof(Block));
#pragma unroll
        for (uint32_t i = 0; i < 4 * tokens; ++i) {
          sums[i / 4][i % 4] += four.at[i % 4] * shared<float>(0)[i / 4 * padded_columns() + column];
        }
      }
    }
  }

  /// Adds up the 8 threads that share four rows. Each exchange halves the rows that a thread goes on with.
  __device__ static void store_sums(const float (&sums)[4], float* rows) {
    const auto exchange = [](float first, float second, uint32_t distance) {
      const bool keeps_second = (lane() & distance) != 0;
      return (keeps_second ? second : first) +
             __shfl_xor_sync(whole_warp, keeps_second ? first : second, static_cast<int>(distance));
    };
    const float even = exchange(sums[0], sums[2], 16), odd = exchange(sums[1], sums[3], 16);
    const float half = exchange(even, odd, 8), sum = half + __shfl_xor_sync(whole_warp, half, 4);
    if ((lane() & 4) == 0) rows[lane() % 4 * 4 + lane() / 8] = sum;
  }

  __device__ void finish() const {
    const Epilogue& epilogue = job_.epilogue;
    const uint32_t rows = panels_ * resident_lanes;
    for (uint32_t i = threadIdx.x; i < tokens * rows; i += threads) {
      const uint32_t token = tokens == 1 ? 0 : i / rows, row = i - token * rows, column = first_row_ + row;
      if (column >= job_.first.rows || output_row(token) >= epilogue.out.rows.count) continue;
      float* out = row_of(epilogue.out.rows, output_row(token)) + column;
      const float before = epilogue.out.add ? *out : 0;
      float squares = 0, sum = 0, up_sum = 0;
#pragma unroll
      for (uint32_t w = 0; w < warps; ++w) {
        squares += shared<float>(task_.shared.squares)[token * warps + w];
        if (w >= task_.team_warps) continue;
        sum += partials(0, row / resident_lanes, w, token)[row % resident_lanes];
        if (epilogue.gated) up_sum += partials(1, row / resident_lanes, w, token)[row % resident_lanes];
      }
      const float scale = task_.in.scale(squares);
      *out = before +
             epilogue(scale * sum, scale * up_sum, task_.selector.first_bias(blockIdx.y, job_.first.rows) + column);
    }
  }

  const MatVec& task_;
  const MatVec::Job& job_;
  uint32_t columns_, first_row_, panels_;
};

/// With one token, two blocks fit a processor: this kernel's, and that of the next.
template <uint32_t tokens, class Formats>
__global__ void __launch_bounds__((MatVecBlock<tokens, Formats>::threads), tokens == 1 ? 2 : 1)
    matvec(const __grid_constant__ MatVec task) {
  MatVecBlock<tokens, Formats>(task).run();
}

}  // namespace tfx::detail::gpu
