#pragma once

#include <span>
#include <vector>

#include "tfx/core/config.hpp"

namespace tfx::detail {

/// The division of work among NUMA nodes, in proportion to the speed of each node's threads.
class NodeShares {
 public:
  /// Adds a thread. Those of one node must follow one another.
  void add(int node, size_t weight) {
    if (ids_.empty() || ids_.back() != node) {
      ids_.push_back(node);
      weight_before_.push_back(total_weight_);
    }
    total_weight_ += weight;
  }

  size_t size() const { return ids_.size(); }
  /// The system's number for a node.
  int id(size_t node) const { return ids_[node]; }
  /// The first of `count` items that falls to a node. For the node after the last, that is `count`.
  size_t start(size_t node, size_t count) const {
    return node == size() ? count : ceil_div(count * weight_before_[node], total_weight_);
  }

 private:
  std::vector<int> ids_;
  std::vector<size_t> weight_before_;
  size_t total_weight_ = 0;
};

/// Asks that the untouched pages of `bytes` come from the node with this number, while it has any. The system may
/// refuse, as containers often do; a page then comes from the node of the thread that first writes it.
void prefer_node(std::span<std::byte> bytes, int id);

}  // namespace tfx::detail

#ifndef TFX_COMPILED
#include "tfx/core/numa-inl.hpp"
#endif
