#pragma once

// Brings the tiles of a `KvCache` to shared memory. They are in the CPU's layout, whose panels suit tensor cores as
// they are.

#include "tfx/backend/cuda/primitives.cuh"
#include "tfx/backend/kv_cache.hpp"

namespace tfx::detail::gpu {

inline constexpr uint32_t tile_positions = KvLayout::tile, panel_width = KvLayout::panel, scale_span = KvLayout::block;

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
