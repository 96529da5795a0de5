#pragma once

#include "tfx/core/non_copyable.hpp"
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

/// A better way to round some matrices than to take each weight's nearest level.
struct Rounding : NonCopyable {
  /// This is called for each tensor, in the order of the file, before its rows.
  virtual void begin(const std::string& name, const TensorRecipe& tensor) = 0;
  /// Writes a row of that tensor, or returns false to leave it to the format. Several threads call it at once.
  virtual bool encode(size_t row, std::span<const float> values, std::byte* stored) const = 0;
};

}  // namespace tfx::detail
