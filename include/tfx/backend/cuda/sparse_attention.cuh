#pragma once

// The CUDA forms of the operations of sparse and compressed attention. They compute in floats, and read a cache one
// element at a time.

#include "tfx/backend/cuda/cache.cuh"
#include "tfx/backend/cuda/selection.cuh"
#include "tfx/backend/operations/sparse_attention.hpp"

namespace tfx::detail::gpu {

struct CacheReader {
  CacheReader() = default;
  explicit CacheReader(const CacheView& cache) : view(cache), layout(cache.shape) {}

  __device__ float key(uint32_t entry, uint32_t head, uint32_t i) const {
    return view.shape.latent ? value(entry, head, i)
                             : element(entry, head, layout.key_index(entry, i), layout.key_scale_index(entry, i));
  }
  __device__ float value(uint32_t entry, uint32_t head, uint32_t i) const {
    return element(entry, head, layout.value_index(entry, i), layout.value_scale_index(entry, i));
  }
  __device__ float dot(uint32_t entry, uint32_t head, const float* query) const {
    float sum = 0;
    for (uint32_t i = 0; i < low(view.shape.key_size); ++i) sum += query[i] * key(entry, head, i);
    return sum;
  }

  CacheView view;
  KvLayout layout{AttentionShape{}};

 private:
  __device__ float element(uint32_t entry, uint32_t head, size_t index, size_t scale_index) const {
    const std::byte* tile = view.entries.tile(layout, entry / tile_positions, head);
    if (!view.shape.quantized) return __half2float(reinterpret_cast<const __half*>(tile)[index]);
    return __half2float(reinterpret_cast<const __half*>(tile + layout.head_elements)[scale_index]) *
           static_cast<float>(static_cast<int8_t>(tile[index]));
  }
};

template <class Op>
struct WithCache {
  Op op;
  CacheReader cache;
};

/// A thread for each channel of each key.
__global__ void pool_channels(const __grid_constant__ WithCache<op::PoolBlocks> task) {
  begin_kernel();
  const op::PoolBlocks& op = task.op;
  const uint32_t size = low(op.out.width), block = low(op.block), channel = blockIdx.y * blockDim.x + threadIdx.x;
  if (channel >= size) return;
  const uint32_t stride = low(op.values_per_row()), own = (low(op.first_block) + blockIdx.x) * block;
  float peak = -INFINITY, total = 0, sum = 0;
  for (uint32_t row = op.overlapping && own > 0 ? own - block : own; row < own + block; ++row) {
    const uint32_t i = channel + (op.overlapping && row >= own ? size : 0);
    const float logit =
        op.bias.empty() ? 0 : task.cache.key(row, 0, stride + i) + op.bias.data()[row % block * stride + i];
    const float highest = fmaxf(peak, logit), kept = expf(peak - highest), weight = expf(logit - highest);
    peak = highest;
    total = total * kept + weight;
    sum = sum * kept + weight * task.cache.key(row, 0, i);
  }
  row_of(op.out, blockIdx.x)[channel] = sum / total;
}

inline void pool_blocks(const op::PoolBlocks& op, cuda::Queue& queue) {
  constexpr uint32_t threads = 128;
  queue.launch_overlapped(pool_channels, {dim3(narrow(op.out.count), blocks_for(op.out.width, threads)), threads},
                          {op, CacheReader(op.rows)});
}
const cuda::Form pool_blocks_form(pool_blocks);

struct KeySelection {
  op::SelectKeys op;
  CacheReader keys;
  Rows scores;  ///< for the rows from `first_row` on
  uint32_t first_row;
};

/// The grid is (entries, row), with a thread for each entry.
__global__ void score_keys(const __grid_constant__ KeySelection task) {
  begin_kernel();
  const op::SelectKeys& op = task.op;
  const uint32_t row = task.first_row + blockIdx.y, entry = blockIdx.x * blockDim.x + threadIdx.x;
  if (entry >= op.keys.end_for(op.position + row)) return;
  float score = 0;
  for (uint32_t head = 0; head < low(op.keys.shape.heads); ++head) {
    const float product = task.keys.dot(entry, 0, row_of(op.queries, row) + head * op.keys.shape.key_size);
    score += (op.weights.width > 0 ? row_of(op.weights, row)[head] : 1) * fmaxf(product, 0);
  }
  row_of(task.scores, blockIdx.y)[entry] = score;
}

/// A block for each row.
__global__ void list_keys(const __grid_constant__ KeySelection task) {
  begin_kernel();
  using Listing = op::SelectKeys::Listing;
  const op::SelectKeys& op = task.op;
  const uint32_t row = task.first_row + blockIdx.x, position = low(op.position) + row, budget = low(op.budget);
  const uint32_t seen = low(op.keys.end_for(position)), run = op.listing == Listing::entries ? 1 : low(op.keys.block);
  const uint32_t listed = min(seen, budget) * run;
  const uint32_t tail = op.listing == Listing::positions_and_tail ? position + 1 - seen * run : 0;
  float* out = row_of(op.out, row);
  for (uint32_t i = (seen <= budget ? 0 : listed) + threadIdx.x; i < op.out.width; i += blockDim.x) {
    out[i] = i < listed + tail ? static_cast<float>(seen * run - listed + i) : -1;
  }
  if (seen <= budget) return;
  const float* scores = row_of(task.scores, blockIdx.x);
  for_best(
      seen, budget, [&](uint32_t entry) { return scores[entry]; },
      [&](uint32_t place, uint32_t entry) {
        for (uint32_t i = 0; i < run; ++i) out[place * run + i] = static_cast<float>(entry * run + i);
      });
}

inline void select_keys(const op::SelectKeys& op, cuda::Queue& queue) {
  constexpr size_t threads = 128, most_scores = size_t{1} << 24, most_rows = 65535;
  const size_t seen = op.keys.end_for(op.position + op.out.count - 1), scored = seen > op.budget ? seen : 0;
  const size_t rows = std::min({op.out.count, most_rows, most_scores / std::max<size_t>(scored, 1)});
  const Rows scores{queue.scratch<float>(rows * scored), rows, scored, scored};
  for (size_t first = 0; first < op.out.count; first += rows) {
    const uint32_t count = narrow(std::min(rows, op.out.count - first));
    const KeySelection task{op, CacheReader(op.keys), scores, narrow(first)};
    if (scored > 0) queue.launch_overlapped(score_keys, {dim3(blocks_for(scored, threads), count), threads}, task);
    queue.launch_overlapped(list_keys, {count, selecting_threads(std::max(scored, op.out.width))}, task);
  }
}
const cuda::Form select_keys_form(select_keys);

struct SelectedAttention {
  static constexpr uint32_t threads = 128;

  struct Source {
    CacheReader cache;
    Rows selection;
  };

  Source first, second;
  uint32_t sources, position;
  Vector sinks;
  Rows q, out;
};

/// A block has one head of one row. In each round a thread scores one key, and then sums some dimensions over all
/// those.
class SelectedAttentionBlock {
 public:
  __device__ explicit SelectedAttentionBlock(const SelectedAttention& task)
      : task_(task), shape_(task.first.cache.view.shape), size_(low(shape_.value_size)) {}

  __device__ void run() {
    if (!task_.sinks.empty()) peak_ = task_.sinks.data()[head()], total_ = 1;
    for (uint32_t i = threadIdx.x; i < size_; i += blockDim.x) sums()[i] = 0;
    for (uint32_t i = 0; i < task_.sources; ++i) attend(i == 0 ? task_.first : task_.second);
    for (uint32_t i = threadIdx.x; i < size_; i += blockDim.x) {
      row_of(task_.out, row())[head() * size_ + i] = total_ == 0 ? 0 : sums()[i] / total_;
    }
  }

 private:
  __device__ static uint32_t row() { return blockIdx.x; }
  __device__ static uint32_t head() { return blockIdx.y; }
  __device__ static float* weights() { return shared_memory<float>(); }
  __device__ static uint32_t* entries() { return shared_memory<uint32_t>() + blockDim.x; }
  __device__ static float* sums() { return shared_memory<float>() + 2 * blockDim.x; }

  /// A selection ends at the first value that is no later entry which the row may see.
  __device__ void attend(const SelectedAttention::Source& source) {
    const CacheView& cache = source.cache.view;
    const uint32_t end = low(cache.end_for(task_.position + row())),
                   first = end == 0 ? 0 : low(cache.shape.first_visible(end - 1));
    const float* selection = source.selection.width > 0 ? row_of(source.selection, row()) : nullptr;
    uint32_t count = selection != nullptr ? min(low(source.selection.width), end - first) : end - first;
    for (uint32_t done = 0; done < count; done += blockDim.x) {
      const uint32_t i = done + threadIdx.x;
      const auto entry_at = [&](uint32_t at) {
        return selection != nullptr ? selection[at] : static_cast<float>(first + at);
      };
      const bool valid = i < count && entry_at(i) < static_cast<float>(end) &&
                         entry_at(i) >= (i == 0 ? static_cast<float>(first) : floorf(entry_at(i - 1)) + 1);
      const auto keys = static_cast<uint32_t>(-BlockTeam::max(-static_cast<float>(valid ? blockDim.x : threadIdx.x)));
      if (keys < blockDim.x) count = done;
      add_keys(source.cache, threadIdx.x < keys ? static_cast<uint32_t>(entry_at(i)) : 0, keys);
    }
  }

  /// Each of the first `keys` threads brings an entry.
  __device__ void add_keys(const CacheReader& cache, uint32_t entry, uint32_t keys) {
    const uint32_t kv_head = head() / low(shape_.heads / shape_.kv_heads);
    const float* query = row_of(task_.q, row()) + head() * shape_.key_size;
    const float score = threadIdx.x < keys ? shape_.scale * cache.dot(entry, kv_head, query) : -INFINITY;
    const float highest = fmaxf(peak_, BlockTeam::max(score)), kept = expf(peak_ - highest);
    peak_ = highest;
    entries()[threadIdx.x] = entry;
    weights()[threadIdx.x] = expf(score - highest);
    total_ = total_ * kept + BlockTeam::sum(weights()[threadIdx.x]);
    for (uint32_t i = threadIdx.x; i < size_; i += blockDim.x) {
      float sum = sums()[i] * kept;
      for (uint32_t k = 0; k < keys; ++k) sum += weights()[k] * cache.value(entries()[k], kv_head, i);
      sums()[i] = sum;
    }
  }

  const SelectedAttention& task_;
  const AttentionShape& shape_;
  uint32_t size_;
  float peak_ = -1e30F, total_ = 0;  // The peak is finite, so that a row which sees nothing gives no NaN.
};

__global__ void __launch_bounds__(SelectedAttention::threads)
    attend_selected_keys(const __grid_constant__ SelectedAttention task) {
  begin_kernel();
  SelectedAttentionBlock(task).run();
}

inline void attend_selected(const op::AttendSelected& op, cuda::Queue& queue) {
  const auto source = [&](size_t i) {
    return SelectedAttention::Source{CacheReader(op.sources.at(i).cache), op.sources.at(i).selection};
  };
  const uint32_t threads =
      std::min(SelectedAttention::threads, warp_size * blocks_for(op.shape().value_size, warp_size));
  queue.launch_overlapped(
      attend_selected_keys,
      {dim3(narrow(op.q.count), narrow(op.shape().heads)), threads,
       narrow((2 * size_t{threads} + op.shape().value_size) * sizeof(float))},
      {source(0), source(1), narrow(op.used().size()), narrow(op.position), op.sinks, op.q, op.out});
}
const cuda::Form attend_selected_form(attend_selected);

}  // namespace tfx::detail::gpu
