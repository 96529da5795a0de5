#pragma once

#include <algorithm>
#include <memory>
#include <type_traits>
#include <vector>

#include "tfx/core/error.hpp"
#include "tfx/core/pages.hpp"

namespace tfx::detail {

/// A guard that gives back, when it ends, all that was taken from an arena during its life.
template <class Stack>
class ArenaScope {
 public:
  explicit ArenaScope(Stack& arena) : arena_(&arena), mark_(arena.mark()) {}
  ArenaScope(const ArenaScope&) = delete;
  ArenaScope& operator=(const ArenaScope&) = delete;
  ~ArenaScope() { arena_->release(mark_); }

 private:
  Stack* arena_;
  typename Stack::Mark mark_;
};

/// A stack of uninitialised memory whose addresses never move. It keeps what it has grown to, so work that repeats
/// allocates only the first time.
class Arena {
 public:
  static constexpr size_t alignment = 64;  ///< a cache line

  /// A point to return to.
  struct Mark {
    size_t slab = 0, used = 0;
  };

  using Scope = ArenaScope<Arena>;

  /// `slab_bytes` is the least that is asked of the system at a time. Untouched memory is not resident.
  explicit Arena(size_t slab_bytes = size_t{4} << 20) : slab_bytes_(slab_bytes) {}

  template <class T>
    requires std::is_trivially_destructible_v<T>
  std::span<T> take(size_t count) try {
    // NOLINTNEXTLINE(bugprone-sizeof-expression): T may be a pointer
    const size_t bytes = round_up(count * sizeof(T), alignment) + fence_bytes;
    if (top_.used > 0 && top_.used + bytes > slabs_[top_.slab].size()) top_ = {top_.slab + 1, 0};
    if (top_.slab == slabs_.size()) slabs_.emplace_back();
    Pages& slab = slabs_[top_.slab];
    if (slab.size() < bytes) slab = Pages(std::max(slab_bytes_, bytes));
    T* first = reinterpret_cast<T*>(slab.data() + top_.used);
    if constexpr (fence_bytes > 0) slab.fence(top_.used, top_.used + bytes - fence_bytes);
    top_.used += bytes;
    return {first, count};
  }
  TFX_CATCH_OUT_OF_MEMORY

  Mark mark() const { return top_; }
  void release(Mark mark) { top_ = mark; }
  void clear() { top_ = {}; }

 private:
  size_t slab_bytes_;
  std::vector<Pages> slabs_;
  Mark top_;
};

}  // namespace tfx::detail
