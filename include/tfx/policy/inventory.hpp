#pragma once

// A model is built twice. The first build lists what there is to place, and the second is told where each part goes.

#include <optional>
#include <string>
#include <vector>

#include "tfx/backend/operands.hpp"
#include "tfx/backend/spread.hpp"

namespace tfx::detail {

/// All that a model has to place, and its sizes.
struct Inventory {
  struct Item {
    std::string name;
    std::optional<size_t> layer;
    Matrix matrix;
    size_t uses;  ///< the matrices of the stack that one row passes through

    bool is_experts() const { return name.ends_with("_exps.weight"); }
  };

  std::vector<Item> matrices;        ///< in the order in which policies make them
  std::vector<std::string> tensors;  ///< the names of all that the file has
  std::vector<size_t> state_bytes;   ///< by layer, for a sequence of `tokens`
  size_t tokens = 0, context = 0, width = 0, vector_bytes = 0, host_lanes = 0;
  size_t host_expert_batch = 512;  ///< `Kernels::expert_batch`
  /// A rank of a pipeline counts its layers from this one, and only the last rank has the head.
  size_t first_layer = 0;
  bool has_head = true;
  bool causal = true;  ///< otherwise a step must hold a whole sequence
};

/// Where each part of an `Inventory` goes. It is empty when all is on the CPU.
struct Assignment {
  std::vector<Spread> matrices;               ///< for each item
  std::vector<std::optional<size_t>> states;  ///< for each layer, the device that has its state
};

}  // namespace tfx::detail
