#pragma once

// The parts of attention that no modifier changes: storing keys and values, planning the grid, and merging its splits.

#include "tfx/backend/cuda/attention.cuh"
#include "tfx/backend/cuda/rowwise.cuh"

namespace tfx::detail::gpu {

struct Store {
  static constexpr uint32_t warps = 4;
  AttentionShape shape;
  KvLayout layout;
  std::span<const CachedSegment> segments;
  std::span<const Coordinates> coordinates;
  Rows q, k, v;
  Normalization query_norm, key_norm;  ///< of width 0 if absent
  Rotation rotation;

  static Store of(const CachedPass& pass) {
    return {pass.shape, KvLayout(pass.shape), pass.segments, pass.coordinates, pass.q, pass.k,
            pass.v,     pass.query_norm,      pass.key_norm, pass.rotation};
  }
};

/// One warp stores one head's key or value.
template <bool is_key>
__device__ void store_head(const Store& task, std::byte* tile, uint32_t position, const float* values, uint32_t size) {
  const KvLayout& layout = task.layout;
  const uint32_t padded = is_key ? size : low(layout.value_depth);  // A latent key is read in whole panels.
  for (uint32_t first = 0; first < size; first += scale_span) {
    const uint32_t i = first + lane();
    const float value = i < size ? values[i] : 0;
    const size_t index = is_key ? layout.key_index(position, i) : layout.value_index(position, i);
    if (!task.shape.quantized) {
      if (i < padded) reinterpret_cast<__half*>(tile)[index] = __float2half_rn(within_half(value));
      continue;
    }
    constexpr float largest = 65000;  // Tiles pass through F16 on their way to the kernel.
    const __half scale = __float2half_rn(fminf(warp_max(fabsf(value)), largest) / 127);
    const float inverse = __half2float(scale) > 0 ? 1 / __half2float(scale) : 0;
    if (i < padded)
      reinterpret_cast<int8_t*>(tile)[index] =
          static_cast<int8_t>(max(-127, min(127, __float2int_rn(value * inverse))));
    if (lane() != 0) continue;
    reinterpret_cast<__half*>(
        tile +
        layout.head_elements)[is_key ? layout.key_scale_index(position, i) : layout.value_scale_index(position, i)] =
        scale;
  }
}

/// One warp readies one head of a row, where `index` counts those of q, then k and then v. It norms and rotates the
/// first two, and caches the last two. The queries go to `queries`.
__device__ inline void ready_head(const Store& task, const CachedSegment& segment, uint32_t row, uint32_t index,
                                  float* queries) {
  const AttentionShape& shape = task.shape;
  const uint32_t heads = low(shape.heads), kv_heads = low(shape.kv_heads), size = low(shape.key_size);
  const bool is_query = index < heads, is_value = index >= heads + kv_heads;
  const uint32_t head = is_query ? index : (index - heads) % kv_heads;
  const uint32_t position = segment.position + row - segment.first_row;
  std::byte* tile = segment.tile(task.layout, position / tile_positions, head);
  if (is_value) {
    return store_head<false>(task, tile, position, row_of(task.v, row) + head * shape.value_size,
                             low(shape.value_size));
  }

  float *source = row_of(is_query ? task.q : task.k, row) + head * size,
        *values = shared_memory<float>() + warp() * size;
#pragma unroll 4
  for (uint32_t i = lane(); i < size; i += warp_size) values[i] = source[i];
  if (const Normalization& norm = is_query ? task.query_norm : task.key_norm; norm.width != 0) {
    normalize_run<WarpTeam>(norm, head, values, values);
  }
  __syncwarp();
  rotate_head(task.rotation, segment, task.coordinates, row, values);
  __syncwarp();
  float* result = is_query ? queries + head * size : source;
  for (uint32_t i = lane(); i < size; i += warp_size) result[i] = values[i];
  if (is_query) return;
  if (shape.latent) return store_head<false>(task, tile, position, values, size);
  store_head<true>(task, tile, position, values, size);
}

/// A warp for each head of q, k and v in each row.
__global__ void __launch_bounds__(Store::warps* warp_size) store_heads(const __grid_constant__ Store task) {
  begin_kernel();
  const AttentionShape& shape = task.shape;
  const uint32_t row = blockIdx.x, index = blockIdx.y * Store::warps + warp();
  if (index >= shape.heads + shape.kv_heads * (shape.latent ? 1 : 2)) return;
  if ((index < shape.heads ? task.q.width : task.k.width) == 0) return;
  ready_head(task, segment_at(task.segments, row), row, index, row_of(task.q, row));
}

/// A block for each head of each row, and a lane for each split.
__global__ void merge_splits(const __grid_constant__ Attend task) {
  begin_kernel();
  const uint32_t size = low(task.shape.value_size), heads = low(task.shape.heads);
  const float* partials = task.partials + size_t{blockIdx.x} * task.splits * (size + 2);
  const auto split = [&](uint32_t index) { return partials + min(index, task.splits - 1) * (size + 2); };
  const uint32_t dimension = blockIdx.y * blockDim.x + threadIdx.x;
  float values[Attend::most_splits];
#pragma unroll
  for (uint32_t s = 0; s < Attend::most_splits; ++s) values[s] = split(s)[min(dimension, size - 1)];
  const float peak = split(lane())[size], highest = warp_max(peak);
  const float share = lane() < task.splits ? exp2f(peak - highest) : 0,
              total = warp_sum(share * split(lane())[size + 1]);
  float sum = 0;
#pragma unroll
  for (uint32_t s = 0; s < Attend::most_splits; ++s)
    sum += __shfl_sync(whole_warp, share, static_cast<int>(s)) * values[s];
  if (dimension < size)
    row_of(task.out, blockIdx.x / heads)[blockIdx.x % heads * size + dimension] = total == 0 ? 0 : sum / total;
}

/// The plan depends on the numbers of rows but not on their positions, so that one graph serves every decode step.
inline AttentionPlan plan_attention(const CachedPass& pass, cuda::Queue& queue) {
  const AttentionShape& shape = pass.shape;
  const uint32_t key_panels = blocks_for(shape.key_size, panel_width);
  const uint32_t value_panels = blocks_for(shape.value_size, panel_width);
  const uint32_t panels = value_panels <= 4 ? 4 : value_panels <= 8 ? 8 : 16, parts = blocks_for(value_panels, panels);
  const size_t queries = pass.most_rows * (shape.heads / shape.kv_heads);
  // A cache on the host is attended to there in short steps, and a long step has to agree with those.
  uint32_t terms = pass.on_host ? 2 : 1;
  const auto shared_bytes = [&](size_t block_queries) {
    return narrow(sizeof(uint4) * (terms * block_queries * (2 * key_panels + 1) +
                                   2 * tile_positions * (key_panels + (shape.latent ? 0 : panels))));
  };
  if (shared_bytes(Attend::warp_queries) > queue.shared_bytes()) terms = 1;
  uint32_t block_queries = std::min(Attend::warps, blocks_for(queries, Attend::warp_queries)) * Attend::warp_queries;
  while (block_queries > Attend::warp_queries && shared_bytes(block_queries) > queue.shared_bytes()) {
    block_queries -= Attend::warp_queries;
  }
  const uint32_t query_blocks = blocks_for(queries, block_queries);
  const uint32_t blocks = narrow(query_blocks * shape.kv_heads * parts * pass.segments.size());
  const uint32_t splits = std::clamp(2 * queue.processors() / blocks, 1U, Attend::most_splits);

  float* partials =
      splits > 1 ? queue.scratch<float>(pass.rows * shape.heads * splits * (shape.value_size + 2)) : nullptr;
  return {{shape, KvLayout(shape), pass.segments.data(), pass.q, pass.out, partials, block_queries, key_panels,
           value_panels, splits, parts, terms},
          {dim3(query_blocks, narrow(shape.kv_heads * parts * splits), narrow(pass.segments.size())),
           Attend::warps * warp_size, shared_bytes(block_queries)},
          panels};
}

std::optional<AttentionPlan> begin_attention(const CachedPass& pass, cuda::Queue& queue) {
  const AttentionShape& shape = pass.shape;
  const size_t stored_heads = shape.heads + (pass.stores() ? shape.kv_heads * (shape.latent ? 1 : 2) : 0);
  queue.launch_overlapped(store_heads,
                          {dim3(narrow(pass.rows), blocks_for(stored_heads, Store::warps)), Store::warps * warp_size,
                           narrow(Store::warps * shape.key_size * sizeof(float))},
                          Store::of(pass));
  return pass.attends() ? std::optional(plan_attention(pass, queue)) : std::nullopt;
}

void end_attention(const AttentionPlan& plan, cuda::Queue& queue) {
  const Attend& task = plan.task;
  if (task.splits == 1) return;
  const uint32_t threads = std::min(128U, warp_size * blocks_for(task.shape.value_size, warp_size));
  const dim3 blocks(narrow(task.q.count * task.shape.heads), blocks_for(task.shape.value_size, threads));
  queue.launch_overlapped(merge_splits, {blocks, threads}, task);
}

}  // namespace tfx::detail::gpu
