#pragma once

#include <unordered_map>

#include "tfx/text/grammar/rules.hpp"

namespace tfx::detail::grammar {

/// A graph-structured stack, which holds sets of stacks of places in a program. A set is its different tops, each with
/// the set of what lies below it, and equal sets are stored once. So stacks that are exponentially many take little
/// room, and the same ambiguity is never worked through twice.
class Stacks {
 public:
  using Place = uint32_t;
  using Set = uint32_t;
  /// Places, each on top of a set of stacks. Once merged, they are in order and differ.
  using Tops = std::vector<std::pair<Place, Set>>;

  struct Hash {
    size_t operator()(const Tops& tops) const {
      return std::hash<std::string_view>{}({reinterpret_cast<const char*>(tops.data()), tops.size() * sizeof(tops[0])});
    }
  };

  static constexpr Set none = 0;

  /// A set with a top that `may_return` must also hold all that lies below that top.
  explicit Stacks(const std::vector<bool>& may_return) : may_return_(&may_return) { number({}); }

  void add(Tops& tops, Place place, Set below) {
    spend(1);
    tops.emplace_back(place, below);
  }
  void add_all(Tops& tops, Set set) {
    spend(sets_[set]->size());
    tops.insert(tops.end(), sets_[set]->begin(), sets_[set]->end());
  }

  void merge(Tops& tops, size_t depth = 0) {
    std::ranges::sort(tops);
    size_t kept = 0;
    for (const auto& top : tops) {
      if (kept > 0 && tops[kept - 1].first == top.first) {
        tops[kept - 1].second = unite(tops[kept - 1].second, top.second, depth);
      } else {
        tops[kept++] = top;
      }
    }
    tops.resize(kept);
  }

  /// `tops` are merged.
  Set number(const Tops& tops) {
    const auto [entry, fresh] = numbers_.try_emplace(tops, sets_.size());
    if (fresh) {
      sets_.push_back(&entry->first);
      grow(tops.size());
    }
    return entry->second;
  }

  Set unite(Set a, Set b, size_t depth = 0) {
    const Set older = std::min(a, b), newer = std::max(a, b);
    if (older == newer || older == none || returns_to(newer, older)) return newer;
    const uint64_t pair = uint64_t{older} << 32 | newer;
    if (const auto known = unions_.find(pair); known != unions_.end()) return known->second;
    if (depth > max_depth) refuse();
    Tops tops;
    add_all(tops, older);
    add_all(tops, newer);
    merge(tops, depth + 1);
    grow(0);
    return unions_[pair] = number(tops);
  }

  void spend(size_t steps) {
    work_ += steps;
    if (work_ > max_work) refuse();
  }

  /// Starts a new budget of work.
  void renew() { work_ = 0; }

 private:
  static constexpr size_t max_work = size_t{1} << 21, max_size = size_t{1} << 24, max_depth = 512;

  [[noreturn]] static void refuse() { throw Error(ErrorCode::unsupported, "the grammar is too ambiguous to follow"); }

  /// A quick sign that `outer` holds all of `inner`. To compare them would take a walk to the bottom.
  bool returns_to(Set outer, Set inner) {
    spend(sets_[outer]->size() / 16);
    return std::ranges::any_of(*sets_[outer],
                               [&](const auto& top) { return top.second == inner && (*may_return_)[top.first]; });
  }

  void grow(size_t tops) {
    constexpr size_t overhead = 8;  // of an entry in a table, counted in tops
    size_ += overhead + tops;
    if (size_ > max_size) refuse();
  }

  const std::vector<bool>* may_return_;
  std::unordered_map<Tops, Set, Hash> numbers_;
  std::vector<const Tops*> sets_;
  std::unordered_map<uint64_t, Set> unions_;
  size_t work_ = 0, size_ = 0;
};

}  // namespace tfx::detail::grammar
