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
  void add_matrix(size_t id, std::vector<Tensor> stack) {
    const auto whole = tensors.find(stack[0].name());
    const auto is_view = [&](const Tensor& part) {
      const auto& owner = whole->second.bytes_;
      return part.name() == whole->first && !part.bytes_.owner_before(owner) && !owner.owner_before(part.bytes_);
    };
    if (whole != tensors.end() && std::ranges::all_of(stack, is_view)) matrices.emplace(id, std::move(stack));
  }

  /// Lets the weights be freed. From then on, the address of a row only tells which row it is.
  void release_weights() {
    const auto release = [](Tensor& tensor) { tensor.bytes_ = {std::shared_ptr<void>(), tensor.bytes_.get()}; };
    for (auto& [name, tensor] : tensors) release(tensor);
    for (auto& [id, stack] : matrices) std::ranges::for_each(stack, release);
  }
};

}  // namespace tfx::detail
