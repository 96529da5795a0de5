#pragma once

// Attention without modifiers. Among the experimental kernels, a step with one row for each sequence takes one launch
// in place of three: each block readies its own queries, the one with the last tile stores the new key and value, and
// the last to finish merges the splits. Splits without a tile end at once.

#include "tfx/backend/cuda/attention_setup.cuh"
#include "tfx/backend/cuda/channel.cuh"

namespace tfx::detail::gpu {

struct DecodeAttention {
  Store store;
  Attend attend;       ///< Its `q` is scratch memory, with a copy for each split.
  uint32_t* counters;  ///< [segment][key head]
};

/// One warp merges one head of a row, with a lane for each split.
__device__ inline void merge_head(const Attend& task, uint32_t row, uint32_t head, uint32_t splits) {
  const uint32_t size = low(task.shape.value_size);
  const float* partials = task.partials + (row * task.shape.heads + head) * task.splits * (size + 2);
  const float* own = partials + min(lane(), splits - 1) * (size + 2);
  const float highest = warp_max(own[size]), share = lane() < splits ? exp2f(own[size] - highest) : 0;
  const float total = warp_sum(share * own[size + 1]);
  for (uint32_t first = 0; first < size; first += warp_size) {
    const uint32_t dimension = min(first + lane(), size - 1);
    float sum = 0;
#pragma unroll 8
    for (uint32_t s = 0; s < splits; ++s) {
      sum += __shfl_sync(whole_warp, share, static_cast<int>(s)) * partials[s * (size + 2) + dimension];
    }
    if (first + lane() < size) row_of(task.out, row)[head * size + dimension] = total == 0 ? 0 : sum / total;
  }
}

template <uint32_t panels>
__global__ void __launch_bounds__(Attend::warps* warp_size, 2)
    attend_decoding(const __grid_constant__ DecodeAttention task) {
  begin_kernel();
  const Attend& attend = task.attend;
  const AttentionShape& shape = attend.shape;
  const CachedSegment segment = attend.segments[blockIdx.z];
  const uint32_t heads = low(shape.heads), kv_heads = low(shape.kv_heads), group = heads / kv_heads;
  const uint32_t split = blockIdx.y % attend.splits, kv_head = blockIdx.y / attend.splits, row = segment.first_row;
  const uint32_t splits =
      TileShares(low(shape.first_visible(segment.position)), segment.position + 1, attend.splits).busy_splits();
  if (split >= splits) return;

  float* queries = row_of(attend.q, split * attend.split_rows + row);
  for (uint32_t i = warp(); i < group + (split == splits - 1 ? 2 : 0); i += Attend::warps) {
    ready_head(task.store, segment, row, i < group ? kv_head * group + i : heads + (i - group) * kv_heads + kv_head,
               queries);
    __syncwarp();
  }
  __threadfence();
  __syncthreads();
  const Modifiers<> none{};
  AttentionBlock<panels, Modifiers<>>(attend, none).run();
  if (!is_last_block(task.counters + blockIdx.z * kv_heads + kv_head, splits)) return;

  // No other block reads the step's queries any more, so they can be left as the operation promises.
  const uint32_t width = group * low(shape.key_size);
  for (uint32_t i = kv_head * width + threadIdx.x; i < (kv_head + 1) * width; i += blockDim.x) {
    row_of(task.store.q, row)[i] = queries[i];
  }
  for (uint32_t i = warp(); attend.splits > 1 && i < group; i += Attend::warps) {
    merge_head(attend, row, kv_head * group + i, splits);
  }
}

inline void attend_plainly(const op::Attend<>& op, cuda::Queue& queue) {
  auto& channel = static_cast<Channel&>(queue);
  const CachedPass& pass = op.pass;
  const AttentionShape& shape = pass.shape;
  const bool decodes = pass.most_rows == 1 && pass.stores() && pass.attends() && shape.causal && !shape.latent;
  if (!channel.gpu().experimental || !decodes || pass.rows * shape.kv_heads > Channel::most_counters) {
    return cuda::attend(op, queue);
  }
  auto [task, grid, panels] = plan_attention(pass, queue);
  if (grid.blocks.x > 1 || task.value_parts > 1) return cuda::attend(op, queue);
  task.split_rows = narrow(pass.rows);
  task.q = {queue.scratch<float>(task.splits * pass.rows * pass.q.width), pass.rows, pass.q.width, pass.q.width};
  queue.launch_overlapped(panels == 4   ? attend_decoding<4>
                          : panels == 8 ? attend_decoding<8>
                                        : attend_decoding<16>,
                          grid, {Store::of(pass), task, channel.counters()});
}
const cuda::Form attend_form(attend_plainly);

}  // namespace tfx::detail::gpu
