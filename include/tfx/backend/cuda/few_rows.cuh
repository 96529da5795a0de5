#pragma once

// The experimental kernel for 2 to 64 rows. One launch multiplies them by up to three matrices or gated pairs, on
// tensor cores. Its blocks ask for their weights while the kernel before is still running, and of those that share some
// rows of a matrix, the last to end finishes the sums.

#include "tfx/backend/cuda/matmul.cuh"

namespace tfx::detail::gpu {

struct FewRows {
  struct Job {
    Weights first, up;
    Finishing finishing;
    uint32_t first_block = UINT32_MAX;
  };

  HalfRows in;
  Job first, second, third;
  uint32_t* counters;  ///< one for each block along x
};

/// Each warp asks for the start of its two panels' columns in this split.
__device__ inline void request_columns(const Weights& weights, uint32_t first_row) {
  constexpr uint32_t most_bytes = 4096;
  const uint32_t share = weights.row_bytes / gridDim.y * resident_lanes;
  for (uint32_t row = first_row + 32 * warp(); row < min(weights.rows, first_row + 32 * (warp() + 1));
       row += resident_lanes) {
    if (share > 0) prefetch(weights.panel(0, row) + blockIdx.y * share, min(share, most_bytes));
  }
}

template <class Formats>
__global__ void __launch_bounds__(TiledProduct::warps* warp_size, 3)
    multiply_few_rows(const __grid_constant__ FewRows task) {
  const FewRows::Job& job = blockIdx.x >= task.third.first_block    ? task.third
                            : blockIdx.x >= task.second.first_block ? task.second
                                                                    : task.first;
  const Finishing& finishing = job.finishing;
  const uint32_t block = blockIdx.x - job.first_block, first_row = block * TiledProduct::rows;
  request_columns(job.first, first_row);
  if (finishing.epilogue.gated) request_columns(job.up, first_row);
  await_predecessor();
  admit_successor();

#pragma unroll 1
  for (uint32_t half = 0; half < (finishing.epilogue.gated ? 2U : 1U); ++half) {
    const TiledProduct product{
        half == 0 ? job.first : job.up, task.in, half == 0 ? finishing.sums : finishing.up_sums, {}, nullptr, nullptr};
    product.weights.with_format(Formats{},
                                [&]<class Block>(std::type_identity<Block>) { multiply_tile<Block>(product, block); });
    __syncthreads();
  }
  if (!is_last_block(task.counters + blockIdx.x, gridDim.y)) return;
  const uint32_t column = first_row + 4 * lane();
  for (uint32_t row = warp(); row < finishing.sums.outputs && column < job.first.rows; row += TiledProduct::warps) {
    finish_quad(finishing, QuadIndex(finishing.epilogue.out.rows, row, column));
  }
}

/// Whether `launch_few_rows` takes these products, which have no selection.
inline bool are_few_rows(std::span<const DeviceProduct> products) {
  const size_t outputs = products[0].out.rows.count;
  size_t blocks = 0;
  uint64_t formats = 0;
  for (const DeviceProduct& product : products) {
    const size_t up_lanes = product.up.value_or(product.linear).weight.device.lanes;
    if (product.linear.weight.device.lanes != resident_lanes || up_lanes != resident_lanes) return false;
    blocks += ceil_div(product.linear.weight.rows, TiledProduct::rows);
    formats |= format_bits(product);
  }
  return outputs >= 2 && outputs <= Tile::tokens && products.size() <= 3 && blocks <= Channel::most_counters &&
         with_format_mix(formats, [](auto /*mix*/) {});
}

inline void launch_few_rows(Channel& channel, const HalfRows& in, std::span<const DeviceProduct> products) {
  std::array<FewRows::Job, 3> jobs{};
  uint32_t blocks = 0;
  uint64_t formats = 0;
  for (size_t i = 0; i < products.size(); ++i) {
    jobs.at(i).first_block =
        std::exchange(blocks, blocks + blocks_for(products[i].linear.weight.rows, TiledProduct::rows));
    formats |= format_bits(products[i]);
  }
  const uint32_t splits = TiledProduct::splits_for(channel, blocks, in.steps);
  for (size_t i = 0; const DeviceProduct& product : products) {
    const auto sums = [&] {
      return Sums::make(channel, product.linear.weight.rows, narrow(product.out.rows.count), splits);
    };
    FewRows::Job& job = jobs.at(i++);
    job.first = Weights::of(product.linear.weight);
    if (product.up) job.up = Weights::of(product.up->weight);
    job.finishing = {sums(), product.up ? sums() : Sums{}, in.factors, {}, Epilogue::of(product)};
  }
  with_format_mix(formats, [&]<class Mix>(Mix) {
    channel.launch_overlapped(multiply_few_rows<Mix>, TiledProduct::grid(blocks, splits),
                              {in, jobs[0], jobs[1], jobs[2], channel.counters()});
  });
}

}  // namespace tfx::detail::gpu
