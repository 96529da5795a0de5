#pragma once

// Writes and reads a `KvCache` in the CPU's layout, whose panels suit tensor cores as they are.

#include "tfx/backend/cuda/rowwise.cuh"

namespace tfx::detail::gpu {

inline constexpr uint32_t tile_positions = KvLayout::tile, panel_width = KvLayout::panel, scale_span = KvLayout::block;

/// A segment and its cache. These change from step to step, so they reach kernels through a table.
struct CachedSegment {
  std::byte* tiles;
  uint32_t slots, first_row, rows, position;
  bool is_long;

  __device__ std::byte* tile(const KvLayout& layout, uint32_t index, uint32_t head) const {
    return tiles + index % slots * layout.tile_bytes + head * layout.head_bytes;
  }
};

struct Store {
  static constexpr uint32_t warps = 4;
  AttentionShape shape;
  KvLayout layout;
  ByRow<CachedSegment> segments;
  Rows q, k, v;
  Normalization query_norm, key_norm;  ///< of width 0 if absent
  Rotation rotation;
};

/// One warp stores one head's key or value.
template <bool is_key>
__device__ void store_head(const Store& task, std::byte* tile, uint32_t position, const float* values, uint32_t size) {
  const KvLayout& layout = task.layout;
  for (uint32_t first = 0; first < size; first += scale_span) {
    const uint32_t i = first + lane();
    const float value = i < size ? values[i] : 0;
    const size_t index = is_key ? layout.key_index(position, i) : layout.value_index(position, i);
    if (!task.shape.quantized) {
      if (i < size) reinterpret_cast<__half*>(tile)[index] = __float2half_rn(within_half(value));
      continue;
    }
    constexpr float largest = 65000;  // Tiles pass through F16 on their way to the kernel.
    const __half scale = __float2half_rn(fminf(warp_max(fabsf(value)), largest) / 127);
    const float inverse = __half2float(scale) > 0 ? 1 / __half2float(scale) : 0;
    if (i < size)
      reinterpret_cast<int8_t*>(tile)[index] =
          static_cast<int8_t>(max(-127, min(127, __float2int_rn(value * inverse))));
    if (lane() != 0) continue;
    reinterpret_cast<__half*>(
        tile +
        layout.head_elements)[is_key ? layout.key_scale_index(position, i) : layout.value_scale_index(position, i)] =
        scale;
  }
}

/// A warp for each head of q, k and v in each row: norms and rotates the first two, and caches the last two.
__global__ void __launch_bounds__(Store::warps* warp_size) store_heads(const __grid_constant__ Store task) {
  begin_kernel();
  const AttentionShape& shape = task.shape;
  const uint32_t row = blockIdx.x, heads = low(shape.heads), kv_heads = low(shape.kv_heads), size = low(shape.key_size);
  const uint32_t index = blockIdx.y * Store::warps + warp();
  if (index >= heads + kv_heads * (shape.latent ? 1 : 2)) return;
  const bool is_query = index < heads, is_value = index >= heads + kv_heads;
  const uint32_t head = is_query ? index : (index - heads) % kv_heads;
  const CachedSegment segment = task.segments.find(row);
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
  rotate_head(task.rotation, position, segment.is_long, values);
  __syncwarp();
  for (uint32_t i = lane(); i < size; i += warp_size) source[i] = values[i];
  if (is_query) return;
  if (shape.latent) return store_head<false>(task, tile, position, values, size);
  store_head<true>(task, tile, position, values, size);
}

/// Panels of F16 in shared memory, as lines of 16 values in two halves. Every other four lines swap their halves, so
/// that the eight lines of a fragment meet no bank twice.
struct StagedPanels {
  uint4* halves;
  uint32_t lines;  ///< in a panel: dimensions of keys, positions of values

  __device__ uint4* at(uint32_t panel, uint32_t line, uint32_t half) const {
    return halves + 2 * (panel * lines + line) + (half ^ line / 4 % 2);
  }

  /// The whole block starts to fetch `panels` panels of `stored_lines` lines each, from element `first` of a tile on.
  /// Lines from `valid_lines` on become zeros. `scales(panel, line, half)` gives a quantised cache's eight scales.
  template <class Scales>
  __device__ void fetch(const std::byte* tile, size_t first, uint32_t panels, uint32_t stored_lines,
                        uint32_t valid_lines, bool quantized, const Scales& scales) const {
    for (uint32_t panel = 0; panel < panels; ++panel) {
      for (uint32_t i = threadIdx.x; i < 2 * lines; i += blockDim.x) {
        const uint32_t line = i / 2, half = i % 2;
        const bool valid = line < valid_lines;
        const size_t element = first + (valid ? (panel * stored_lines + line) * panel_width + 8 * half : 0);
        if (!quantized) {
          copy_async(at(panel, line, half), tile + element * sizeof(__half), valid);
        } else {
          *at(panel, line, half) =
              valid ? widen(*reinterpret_cast<const uint2*>(tile + element), scales(panel, line, half)) : uint4{};
        }
      }
    }
  }

 private:
  __device__ static uint4 widen(uint2 levels, uint4 scales) {
    const auto pair = [](uint32_t word, uint32_t i, uint32_t scale) {
      return as_word(__hmul2(bytes_as_halves(word ^ 0x80808080, i, 128), as_halves(scale)));
    };
    return {pair(levels.x, 0, scales.x), pair(levels.x, 1, scales.y), pair(levels.y, 0, scales.z),
            pair(levels.y, 1, scales.w)};
  }
};

__device__ inline void fetch_keys(const StagedPanels& to, const KvLayout& layout, bool quantized,
                                  const std::byte* tile) {
  const auto* scales = reinterpret_cast<const __half*>(tile + layout.head_elements);
  to.fetch(tile, 0, tile_positions / panel_width, low(layout.key_depth), low(layout.key_depth), quantized,
           [&](uint32_t panel, uint32_t dimension, uint32_t half) {
             return *reinterpret_cast<const uint4*>(scales +
                                                    layout.key_scale_index(panel * panel_width + 8 * half, dimension));
           });
}

/// Positions past the sequence become zeros, as even a weight of zero would pass on a stale NaN.
__device__ inline void fetch_values(const StagedPanels& to, const KvLayout& layout, bool quantized,
                                    const std::byte* tile, uint32_t first_panel, uint32_t panels, uint32_t positions) {
  const auto* scales = reinterpret_cast<const __half*>(tile + layout.head_elements);
  to.fetch(tile, layout.value_index(0, first_panel * panel_width), panels, tile_positions, positions, quantized,
           [&](uint32_t panel, uint32_t position, uint32_t /*half*/) {
             const uint32_t scale =
                 as_word(__half2half2(scales[layout.value_scale_index(position, (first_panel + panel) * panel_width)]));
             return uint4{scale, scale, scale, scale};
           });
}

}  // namespace tfx::detail::gpu
