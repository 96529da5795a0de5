#pragma once

#include "tfx/core/tensor.hpp"

namespace tfx::detail {

/// A tensor that exists only while it is being written, one part at a time.
struct TensorRecipe {
  Shape shape;
  std::vector<Tensor> parts;                      ///< their rows follow one another
  std::function<Tensor(const Tensor&)> change{};  ///< applied to each part, if there is one
  Format format{};                                ///< in the new file

  size_t size() const { return std::accumulate(shape.begin(), shape.end(), size_t{1}, std::multiplies{}); }
  size_t bytes() const { return format.row_bytes(size()); }
};

using NamedRecipes = std::vector<std::pair<std::string, TensorRecipe>>;

}  // namespace tfx::detail
