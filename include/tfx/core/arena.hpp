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
  std::span<T> take(size_t count) {
    // NOLINTNEXTLINE(bugprone-sizeof-expression): T may be a pointer
    return {reinterpret_cast<T*>(take_bytes(count * sizeof(T))), count};
  }

  Mark mark() const { return top_; }
  void release(Mark mark) { top_ = mark; }
  void clear() { top_ = {}; }

 private:
  std::byte* take_bytes(size_t wanted);

  size_t slab_bytes_;
  std::vector<Pages> slabs_;
  Mark top_;
};

}  // namespace tfx::detail

#ifndef TFX_COMPILED
#include "tfx/core/arena-inl.hpp"
#endif
