#pragma once

#include <algorithm>
#include <map>

#include "tfx/core/tensor.hpp"

namespace tfx::detail {

/// Which rows of which tensors a model's matrices were made of, for adapters.
struct Origins {
  std::map<std::string, Tensor> tensors;           ///< all that policies took, but for vectors
  std::map<size_t, std::vector<Tensor>> matrices;  ///< by `Matrix::id`

  /// Does nothing unless the stack is made of views of one of `tensors`.
  void add_matrix(size_t id, std::vector<Tensor> stack);

  /// Lets the weights be freed. From then on, the address of a row only tells which row it is.
  void release_weights();
};

}  // namespace tfx::detail

#ifndef TFX_COMPILED
#include "tfx/policy/origins-inl.hpp"
#endif
