#pragma once

#include "tfx/core/arena.hpp"

namespace tfx::detail {

TFX_INLINE std::byte* Arena::take_bytes(size_t wanted) try {
  const size_t bytes = round_up(wanted, alignment) + fence_bytes;
  if (top_.used > 0 && top_.used + bytes > slabs_[top_.slab].size()) top_ = {top_.slab + 1, 0};
  if (top_.slab == slabs_.size()) slabs_.emplace_back();
  Pages& slab = slabs_[top_.slab];
  if (slab.size() < bytes) slab = Pages(std::max(slab_bytes_, bytes));
  if constexpr (fence_bytes > 0) slab.fence(top_.used, top_.used + bytes - fence_bytes);
  return slab.data() + std::exchange(top_.used, top_.used + bytes);
}
TFX_CATCH_OUT_OF_MEMORY

}  // namespace tfx::detail
