#pragma once

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "tfx/core/config.hpp"

namespace tfx::detail {

/// The core of BPE. It joins adjacent symbols, best pair first and leftmost on ties, in O(n log n). BPE and
/// SentencePiece differ only in how they rate a pair.
class Merger {
 public:
  /// The bytes [begin, end) of the text, and their token if they have one.
  struct Symbol {
    size_t begin, end;
    Token token;
  };

  struct Merge {
    float cost;
    Token token;
  };

  static constexpr Token no_token = -1;

  void add(Symbol symbol) { nodes_.push_back({symbol, nodes_.size() - 1, nodes_.size() + 1}); }

  /// Merges the symbols added so far, as long as `rate(left, right)` returns a `Merge`, and hands the rest to `emit`.
  template <class Rate, class Emit>
  void run(const Rate& rate, const Emit& emit) {
    const auto consider = [&](size_t left) {
      if (left >= nodes_.size() || nodes_[left].next >= nodes_.size()) return;
      const Symbol& right = nodes_[nodes_[left].next].symbol;
      if (const std::optional<Merge> merge = rate(nodes_[left].symbol, right)) {
        queue_.push_back({*merge, left, right.end});
        std::ranges::push_heap(queue_, worse);
      }
    };
    for (size_t i = 0; i < nodes_.size(); ++i) consider(i);
    while (!queue_.empty()) {
      std::ranges::pop_heap(queue_, worse);
      const Candidate best = queue_.back();
      queue_.pop_back();
      Node& left = nodes_[best.left];
      if (left.next >= nodes_.size() || nodes_[left.next].symbol.end != best.end) {
        continue;  // One of the two has changed.
      }
      left.symbol = {left.symbol.begin, best.end, best.merge.token};
      left.next = std::exchange(nodes_[left.next].next, absorbed);
      if (left.next < nodes_.size()) nodes_[left.next].previous = best.left;
      consider(left.previous);
      consider(best.left);
    }
    for (size_t i = 0; i < nodes_.size(); i = nodes_[i].next) emit(nodes_[i].symbol);
    nodes_.clear();
  }

 private:
  static constexpr size_t absorbed = SIZE_MAX;

  struct Node {
    Symbol symbol;
    size_t previous, next;  // out of range at either end
  };

  struct Candidate {
    Merge merge;
    size_t left, end;
  };

  static constexpr auto worse = [](const Candidate& a, const Candidate& b) {
    return a.merge.cost != b.merge.cost ? a.merge.cost > b.merge.cost : a.left > b.left;
  };

  std::vector<Node> nodes_;
  std::vector<Candidate> queue_;
};

}  // namespace tfx::detail
