#pragma once

#include <random>
#include <tfx/runtime/lora.hpp>

#include "support/edited_model.hpp"

namespace test {

inline std::vector<float> adapted_logits(const tfx::Model& model, const std::vector<tfx::Adapter>& adapters,
                                         std::span<const tfx::Token> tokens, size_t chunk) {
  return all_logits(model, tokens, chunk, 0, adapters);
}

/// An adapter on the matrices of a reference model's layers, and the logits of that model with the adapter added to its
/// weights by plain loops.
struct RandomAdapter {
  explicit RandomAdapter(const std::string& stem) : tokens(Reference(stem).tokens) {
    tfx::Checkpoint adapter;
    const auto merge = [&](tfx::Checkpoint& model) {
      adapter.metadata.set("general.architecture", model.architecture());
      adapter.metadata.set("adapter.type", "lora");
      const std::string unused = fmt::format("blk.{}.", tfx::inspect(data_path(stem + ".gguf")).layers.size());
      for (auto& [name, tensor] : model.tensors) {
        const auto has = [&name = name](std::string_view part) { return name.find(part) != std::string::npos; };
        if (has("blk.") && !has(unused) && tensor.rows() > 1 && tensor.columns() > 1 && !has("norm") &&
            !has("conv1d") && !has("conv.conv") && !has("attn_kv_b")) {
          adapt(name, tensor, adapter.tensors);
        }
      }
    };
    merged_logits = all_logits(load_edited(stem, merge), tokens);
    write_file(folder / "lora.gguf", gguf_bytes(adapter));
  }

  double error(const tfx::Model& model, size_t chunk) const {
    const tfx::Adapter adapter = tfx::load_adapter(model, folder / "lora.gguf");
    return worst_error(adapted_logits(model, {adapter}, tokens, chunk), merged_logits, tokens.size());
  }

  std::vector<tfx::Token> tokens;
  std::vector<float> merged_logits;
  TemporaryFolder folder;

 private:
  void adapt(const std::string& name, tfx::Tensor& tensor, tfx::Checkpoint::Tensors& pairs) {
    constexpr size_t rank = 2;
    const size_t columns = tensor.columns(), rows = tensor.shape()[1], count = tensor.rows() / rows;
    std::vector<float> a(count * rank * columns), b(count * rows * rank), merged = tensor.values();
    for (auto* values : {&a, &b}) std::ranges::generate(*values, [&] { return normal_(random_); });
    for (size_t i = 0; i < merged.size(); ++i) {
      const size_t row = i / columns;
      for (size_t r = 0; r < rank; ++r)
        merged[i] += b[row * rank + r] * a[(row / rows * rank + r) * columns + i % columns];
    }
    pairs[name + ".lora_a"] = tfx::Tensor::from(a, {columns, rank, count});
    pairs[name + ".lora_b"] = tfx::Tensor::from(b, {rank, rows, count});
    tensor = tfx::Tensor::from(merged, tensor.shape());
  }

  std::mt19937 random_{1};  // NOLINT(bugprone-random-generator-seed)
  std::normal_distribution<float> normal_{0, 0.1F};
};

}  // namespace test
