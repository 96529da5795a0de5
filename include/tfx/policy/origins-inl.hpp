#pragma once

#include "tfx/policy/origins.hpp"

namespace tfx::detail {

TFX_INLINE void Origins::add_matrix(size_t id, std::vector<Tensor> stack) {
  const auto whole = tensors.find(stack[0].name());
  const auto is_view = [&](const Tensor& part) {
    const auto& owner = whole->second.bytes_;
    return part.name() == whole->first && !part.bytes_.owner_before(owner) && !owner.owner_before(part.bytes_);
  };
  if (whole != tensors.end() && std::ranges::all_of(stack, is_view)) matrices.emplace(id, std::move(stack));
}

TFX_INLINE void Origins::release_weights() {
  const auto release = [](Tensor& tensor) { tensor.bytes_ = {std::shared_ptr<void>(), tensor.bytes_.get()}; };
  for (auto& [name, tensor] : tensors) release(tensor);
  for (auto& [id, stack] : matrices) std::ranges::for_each(stack, release);
}

}  // namespace tfx::detail
