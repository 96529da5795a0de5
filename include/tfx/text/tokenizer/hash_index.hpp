#pragma once

#include <vector>

#include "tfx/core/config.hpp"

namespace tfx::detail {

/// A hash table of indices into a list that its owner keeps. It is one array, so it is filled several times as fast as
/// a `std::unordered_map`, which would take much of the time that a model needs to load.
class HashIndex {
 public:
  static constexpr uint32_t none = UINT32_MAX;

  /// No more than `capacity` indices may be entered.
  explicit HashIndex(size_t capacity = 0) : slots_(std::bit_ceil(capacity + capacity / 2 + 1)) {}

  /// Returns the index that was entered with this hash and for which `matches(index)` holds, or else `none`.
  template <class Matches>
  uint32_t find(uint64_t hash, const Matches& matches) const {
    return slots_[search(tag_of(hash), matches)].index;
  }

  /// Returns the same as a reference, which an index may be assigned to.
  template <class Matches>
  uint32_t& enter(uint64_t hash, const Matches& matches) {
    Slot& slot = slots_[search(tag_of(hash), matches)];
    slot.tag = tag_of(hash);
    return slot.index;
  }

 private:
  struct Slot {
    uint32_t tag = 0, index = none;
  };

  static uint32_t tag_of(uint64_t hash) {
    constexpr uint64_t odd = 0x9e3779b97f4a7c15;
    hash *= odd;
    return static_cast<uint32_t>((hash ^ hash >> 32) * odd >> 32);
  }

  template <class Matches>
  size_t search(uint32_t tag, const Matches& matches) const {
    for (size_t at = tag, step = 1;; at += step++) {
      const Slot& slot = slots_[at &= slots_.size() - 1];
      if (slot.index == none || (slot.tag == tag && matches(slot.index))) return at;
    }
  }

  std::vector<Slot> slots_;
};

}  // namespace tfx::detail
