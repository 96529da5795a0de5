#pragma once

#include "tfx/core/pages.hpp"
#include "tfx/io/gguf/tensor_recipe.hpp"
#include "tfx/runtime/calibration/grid.hpp"

namespace tfx::detail {

/// One tensor of the new file, as the model reads it and as it has been rounded.
class CalibratedTensor {
 public:
  explicit CalibratedTensor(const TensorRecipe& recipe) : recipe_(&recipe), weights_(recipe.parts[0]) {
    if (recipe.parts.size() == 1 && !recipe.change && weights_.shape() == recipe.shape) return;
    const auto is_alike = [&](const Tensor& part) { return part.format() == weights_.format(); };
    const bool keeps = !recipe.change && !weights_.format().is_quantized() && weights_.format().can_encode() &&
                       std::ranges::all_of(recipe.parts, is_alike);
    const Format format = keeps ? weights_.format() : Format{};
    joined_ = std::make_shared<Pages>(format.row_bytes(recipe.size()));
    weights_ = Tensor(format, recipe.shape, {joined_, joined_->data()});
    if (!recipe.format.is_quantized()) join_parts();  // Policies may read such a tensor as they are built.
  }

  /// A tensor that is made of parts reads as zeros before `join_parts`, and takes no memory.
  const Tensor& weights() const { return weights_; }

  void join_parts() const {
    if (!joined_) return;
    for (std::byte* next = joined_->data(); const Tensor& given : recipe_->parts) {
      const Tensor part = recipe_->change ? recipe_->change(given) : given;
      std::vector<float> values(part.columns());
      for (size_t row = 0; row < part.rows(); ++row, next += weights_.format().row_bytes(values.size())) {
        part.decode_row(row, values);
        weights_.format().encode(values, next);
      }
    }
  }

  /// It is null unless the tensor is to be quantised.
  const Grid* grid() const { return recipe_->format != weights_.format() ? grid_of(recipe_->format) : nullptr; }

  /// Counts a row as rounded, and returns where its blocks go.
  std::byte* claim(size_t row) {
    if (is_rounded_.empty()) is_rounded_.resize(weights_.rows()), rounded_ = Pages(recipe_->bytes());
    is_rounded_[row] = true;
    return rounded_.data() + row * row_bytes();
  }

  bool is_whole() const { return !is_rounded_.empty() && std::ranges::count(is_rounded_, false) == 0; }

  bool copy_rounded(size_t row, std::byte* stored) const {
    if (is_rounded_.empty() || !is_rounded_[row]) return false;
    std::copy_n(rounded_.data() + row * row_bytes(), row_bytes(), stored);
    return true;
  }

  void release() {
    if (joined_ && recipe_->format.is_quantized()) joined_->evict(joined_->data(), joined_->data() + joined_->size());
    rounded_ = {};
    is_rounded_ = std::vector<bool>();
  }

 private:
  size_t row_bytes() const { return recipe_->format.row_bytes(weights_.columns()); }

  const TensorRecipe* recipe_;
  Tensor weights_;
  std::shared_ptr<Pages> joined_;
  Pages rounded_;
  std::vector<bool> is_rounded_;
};

}  // namespace tfx::detail
