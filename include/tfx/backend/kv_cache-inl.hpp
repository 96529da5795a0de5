#pragma once

#include "tfx/backend/kv_cache.hpp"

namespace tfx {

TFX_INLINE KvCache::KvCache(const AttentionShape& shape, Device device, size_t context)
    : shape_(shape), layout_(shape), context_(context), memory_(0, std::move(device)) {}

TFX_INLINE KvCache::KvCache(const KvCache& other, Device device)
    : KvCache(other.shape_, std::move(device), other.context_) {
  adopt(other, other.end_tile() - other.first_tile_);
}

TFX_INLINE void KvCache::archive(Archive& archive, size_t positions) {
  archive(first_tile_);
  if (archive.restoring()) {
    size_ = positions;
    Archive::require(first_tile_ <= shape_.first_visible(size_) / tile &&
                     end_tile() - first_tile_ <= archive.available() / layout_.tile_bytes);
    memory_ = Buffer((end_tile() - first_tile_) * layout_.tile_bytes, device());
  }
  for (size_t t = first_tile_; t < end_tile(); ++t) archive.bytes(device(), {slot(t), layout_.tile_bytes});
}

TFX_INLINE void KvCache::extend(size_t position, size_t rows) {
  const size_t end = detail::ceil_div(position + rows, tile);
  const size_t needed = end - shape_.first_visible(position) / tile;
  if (needed > slots() && first_tile_ == 0) {
    memory_.grow(slots_for(needed) * layout_.tile_bytes);
  } else if (needed > slots()) {
    KvCache larger(shape_, device(), context_);
    larger.adopt(*this, slots_for(needed));
    *this = std::move(larger);
  }
  size_ = position + rows;
  if (end > slots()) first_tile_ = std::max(first_tile_, end - slots());
}

TFX_INLINE size_t KvCache::slots_for(size_t needed) const {
  const size_t most = shape_.window == 0 ? SIZE_MAX : std::max(needed, shape_.window / tile) + 2;
  return std::max(needed, std::min({2 * needed, most, detail::ceil_div(context_, tile)}));
}

TFX_INLINE void KvCache::adopt(const KvCache& other, size_t slot_count) {
  memory_ = Buffer(slot_count * layout_.tile_bytes, device());
  first_tile_ = other.first_tile_;
  size_ = other.size_;
  for (size_t t = first_tile_, run = 0; t < end_tile(); t += run) {
    run = std::min({end_tile() - t, slots() - t % slots(), other.slots() - t % other.slots()});
    detail::copy_bytes(other.device(), other.slot(t), device(), slot(t), run * layout_.tile_bytes);
  }
}

}  // namespace tfx
