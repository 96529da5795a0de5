#pragma once

#include <vector>

#include "tfx/backend/buffer.hpp"
#include "tfx/core/arena.hpp"

namespace tfx::detail {

/// A stack of device memory. Queued work may still use what has been released, so only `clear` frees any.
class DeviceArena {
 public:
  struct Mark {
    size_t slab = 0, used = 0;
    size_t total = 0;  ///< as if all the slabs were one
  };

  using Scope = ArenaScope<DeviceArena>;

  explicit DeviceArena(Device device) : device_(std::move(device)) {}

  template <class T>
  T* take(size_t count) {
    constexpr size_t alignment = 256, least_slab = size_t{256} << 10;
    const size_t bytes = round_up(count * sizeof(T), alignment);
    Mark next = top_;
    while (next.slab < slabs_.size() && next.used + bytes > slabs_[next.slab].size()) ++next.slab, next.used = 0;
    if (next.slab == slabs_.size()) slabs_.emplace_back(std::max(bytes, least_slab), device_);
    top_ = {next.slab, next.used + bytes, next.total + bytes};
    peak_ = std::max(peak_, top_.total);
    return reinterpret_cast<T*>(slabs_[next.slab].data() + next.used);
  }

  Mark mark() const { return top_; }
  void release(Mark mark) { top_ = mark; }

  /// Merges the slabs, so that work which repeats gets the same addresses each time. The device must be idle.
  void clear() {
    top_ = {};
    if (slabs_.size() <= 1) return;
    slabs_.clear();
    slabs_.emplace_back(std::exchange(peak_, 0), device_);
    peak_ = slabs_[0].size();
  }

 private:
  Device device_;
  std::vector<Buffer> slabs_;
  Mark top_;
  size_t peak_ = 0;
};

}  // namespace tfx::detail
