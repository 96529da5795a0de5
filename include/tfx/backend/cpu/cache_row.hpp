#pragma once

#include <cmath>

#include "tfx/backend/cpu/kernels.hpp"
#include "tfx/core/arena.hpp"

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
    const size_t most = std::max(layout_.key_depth, layout_.value_depth);
    if (!quantized_) {
      const auto halves = scratch.take<Half>(most);
      kernels.to_half(key, halves.data());
      place_key(halves.first(key.size()));
      kernels.to_half(value, halves.data());
      return place_value(halves, value.size());
    }
    const auto levels = scratch.take<int8_t>(most);
    const auto steps = scratch.take<Half>(ceil_div(most, block));
    kernels.to_levels(key, levels.data(), steps.data());
    place_key(levels.first(key.size()));
    for (size_t i = 0; i < key.size(); i += block) scales()[layout_.key_scale_index(position_, i)] = steps[i / block];
    kernels.to_levels(value, levels.data(), steps.data());
    place_value(levels, value.size());
    for (size_t i = 0; i < value.size(); i += block)
      scales()[layout_.value_scale_index(position_, i)] = steps[i / block];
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
  static constexpr size_t panel = KvLayout::panel, block = KvLayout::block;

  Half* elements() const { return reinterpret_cast<Half*>(tile_); }
  Half* scales() const { return reinterpret_cast<Half*>(tile_ + layout_.head_elements); }

  template <class Stored>
  void place_key(std::span<Stored> key) const {
    Stored* first = reinterpret_cast<Stored*>(tile_) + layout_.key_index(position_, 0);
    for (size_t i = 0; i < key.size(); ++i) first[i * panel] = key[i];
  }

  /// Pads the first `size` elements of `value` to whole panels, and stores those.
  template <class Stored>
  void place_value(std::span<Stored> value, size_t size) const {
    std::ranges::fill(value.subspan(size), Stored{});
    for (size_t i = 0; i < size; i += panel) {
      std::copy_n(&value[i], panel, reinterpret_cast<Stored*>(tile_) + layout_.value_index(position_, i));
    }
  }

  KvLayout layout_;
  bool quantized_;
  size_t position_;
  std::byte* tile_;
};

}  // namespace tfx::detail
