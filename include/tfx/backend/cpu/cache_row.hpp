#pragma once

#include <cmath>

#include "tfx/backend/cpu/kernels.hpp"
#include "tfx/core/arena.hpp"
#include "tfx/core/formats/quantize.hpp"

namespace tfx::detail {

/// One position of one head in a `KvCache`.
class CacheRow {
 public:
  CacheRow(const AttentionShape& shape, const CachedSegment& segment, size_t position, size_t head)
      : layout_(shape),
        quantized_(shape.quantized),
        position_(position),
        tile_(segment.tile(layout_, static_cast<uint32_t>(position / KvLayout::tile), head)) {}

  /// In a latent cache, the key is the value.
  void store(const Kernels& kernels, std::span<const float> key, std::span<const float> value, Arena& scratch) const {
    key = key.first(layout_.key_depth);
    if (quantized_) {
      store_levels(key, &KvLayout::key_index, &KvLayout::key_scale_index);
      store_levels(value, &KvLayout::value_index, &KvLayout::value_scale_index);
      return;
    }
    const auto halves = scratch.take<Half>(std::max(layout_.key_depth, layout_.value_depth));
    kernels.to_half(key, halves.data());
    Half* first = elements() + layout_.key_index(position_, 0);
    for (size_t i = 0; i < key.size(); ++i) first[i * KvLayout::panel] = halves[i];
    kernels.to_half(value, halves.data());
    std::ranges::fill(halves.subspan(value.size()), Half{});
    for (size_t i = 0; i < value.size(); i += KvLayout::panel) {
      std::copy_n(&halves[i], KvLayout::panel, elements() + layout_.value_index(position_, i));
    }
  }

  float key(size_t i) const {
    const bool latent = layout_.key_depth == 0;
    const size_t index = latent ? layout_.value_index(position_, i) : layout_.key_index(position_, i);
    if (!quantized_) return static_cast<float>(elements()[index]);
    const Half scale =
        scales()[latent ? layout_.value_scale_index(position_, i) : layout_.key_scale_index(position_, i)];
    return static_cast<float>(scale) * static_cast<float>(static_cast<int8_t>(tile_[index]));
  }

 private:
  using Index = size_t (KvLayout::*)(size_t position, size_t i) const;

  Half* elements() const { return reinterpret_cast<Half*>(tile_); }
  Half* scales() const { return reinterpret_cast<Half*>(tile_ + layout_.head_elements); }

  void store_levels(std::span<const float> values, Index index, Index scale_index) const {
    constexpr float largest = 65000;  // Tiles pass through F16 on their way to the kernel.
    for (size_t first = 0; first < values.size(); first += KvLayout::block) {
      const size_t end = std::min(values.size(), first + KvLayout::block);
      float peak = 0;
      for (size_t i = first; i < end; ++i) peak = std::max(peak, std::abs(values[i]));
      const Half scale = scales()[(layout_.*scale_index)(position_, first)] = Half::from(std::min(peak, largest) / 127);
      const float inverse = inverse_or_zero(static_cast<float>(scale));
      for (size_t i = first; i < end; ++i) {
        tile_[(layout_.*index)(position_, i)] = static_cast<std::byte>(nearest(values[i] * inverse, -127, 127));
      }
    }
  }

  KvLayout layout_;
  bool quantized_;
  size_t position_;
  std::byte* tile_;
};

}  // namespace tfx::detail
