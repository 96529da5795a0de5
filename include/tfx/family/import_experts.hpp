#pragma once

// The experts of gpt-oss and Llama 4, whose checkpoints stack them as [expert][input][output].

#include "tfx/family/standard_names.hpp"

namespace tfx::hf {

/// The order of the gates' and the up values' rows in a matrix that has both.
enum class GateAndUp : uint8_t { halves, alternating };

/// Cuts `mlp.experts.gate_up_proj` and `down_proj` into each expert's three matrices, and renames their biases. Floats
/// are transposed, which copies them. Quantised stacks already have a row for each output.
inline void import_transposed_experts(Checkpoint& checkpoint, GateAndUp order) {
  const auto half_of = [order](const Tensor& both, size_t half) {
    const size_t rows = both.rows() / 2;
    if (order == GateAndUp::halves) return both.slice(half * rows, rows);
    return both.select_rows(rows, [&](size_t row) { return 2 * row + half; });
  };
  for (const std::string& name : checkpoint.names("blk.#.mlp.experts.*_proj")) {
    const std::string layer = name.substr(0, name.find("mlp."));
    const std::string role = name.substr(layer.size() + std::string_view("mlp.experts.").size());
    if (!role.starts_with("gate_up_proj") && !role.starts_with("down_proj")) continue;
    const Tensor stack = checkpoint.tensors.extract(name).mapped();
    if (stack.shape().size() != 3 || stack.size() == 0) {
      throw Error(ErrorCode::bad_model, "the tensor '{}' is no stack of matrices", name);
    }
    for (size_t expert = 0, rows = stack.shape()[1]; expert < stack.shape()[2]; ++expert) {
      Tensor matrix = stack.slice(expert * rows, rows);
      if (matrix.format().block_size() == 1) matrix = matrix.transposed();
      const auto add = [&](std::string_view part, Tensor tensor) {
        checkpoint.tensors[fmt::format("{}ffn_{}.{}.weight", layer, part, expert)] = std::move(tensor);
      };
      if (role.starts_with("down")) {
        add("down", matrix);
      } else {
        add("gate", half_of(matrix, 0));
        add("up", half_of(matrix, 1));
      }
    }
  }

  checkpoint.rename({{"blk.#.mlp.experts.down_proj_bias", "blk.#.ffn_down_exps.bias"}});
  for (const std::string& name : checkpoint.names("blk.#.mlp.experts.gate_up_proj_bias")) {
    const Tensor both = checkpoint.tensors.extract(name).mapped();
    const Tensor by_output = Tensor::from(both.values(), both.shape()).transposed();
    for (const size_t half : {0U, 1U}) {
      checkpoint
          .tensors[fmt::format("{}ffn_{}_exps.bias", name.substr(0, name.find("mlp.")), half == 0 ? "gate" : "up")] =
          half_of(by_output, half).transposed();
    }
  }
}

}  // namespace tfx::hf
