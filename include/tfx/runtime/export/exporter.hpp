#pragma once

// A model on its way into a GGUF file, as a mapping's `to_gguf` sees it. No step may change what tfx computes.

#include <algorithm>
#include <set>

#include "tfx/io/checkpoint.hpp"
#include "tfx/io/gguf/tensor_recipe.hpp"

namespace tfx::detail {

/// A model on its way into a GGUF file. Keys omit the architecture, and patterns are those of `Checkpoint`.
struct Exporter {
  Checkpoint checkpoint;

  /// Reports something that llama.cpp will refuse, or do otherwise than tfx.
  void warn(std::string message) { warnings.push_back(std::move(message)); }

  /// Says that llama.cpp loads these tensors, though it lacks them in most architectures: biases, or RoPE's tables.
  void accept(std::string_view pattern) {
    for (std::string& name : checkpoint.names(pattern)) accepted.insert(std::move(name));
  }

  // Only the members above are promised to users' mappings.

  /// Returns a key's value, or the first of its array.
  double number(std::string_view key, double fallback = 0) const {
    return checkpoint.metadata.find<double>(checkpoint.key(key), 0).value_or(fallback);
  }
  size_t count(std::string_view key, size_t fallback = 0) const {
    return checkpoint.metadata.find<size_t>(checkpoint.key(key), 0).value_or(fallback);
  }
  std::vector<double> numbers(std::string_view key) const {
    return checkpoint.metadata.find<std::vector<double>>(checkpoint.key(key)).value_or(std::vector<double>{});
  }
  bool has(std::string_view key) const { return checkpoint.metadata.contains(checkpoint.key(key)); }
  void erase(std::string_view key) { checkpoint.metadata.erase(checkpoint.key(key)); }
  template <class T>
  void set(std::string_view key, T value) {
    checkpoint.metadata.set(checkpoint.key(key), std::move(value));
  }
  /// Supplies a key that llama.cpp requires, and tfx does not.
  template <class T>
  void supply(std::string_view key, T value) {
    if (!has(key)) set(key, std::move(value));
  }

  size_t width_per_head() const {
    return count("embedding_length") / std::max<size_t>(count("attention.head_count"), 1);
  }
  size_t head_size() const { return count("attention.key_length", width_per_head()); }

  /// Declares that llama.cpp works with this one value of the key. It is compared once all keys are final.
  template <class T>
  void assume(std::string_view key, T value) {
    assumptions.emplace_back(key, static_cast<double>(value));
  }

  /// Whether the key is there, and marks just the layers that `rule` picks.
  bool marks(std::string_view key, const std::function<bool(size_t)>& rule) const {
    const std::vector<double> flags = numbers(key);
    for (size_t layer = 0; layer < flags.size(); ++layer) {
      if ((flags[layer] != 0) != rule(layer)) return false;
    }
    return !flags.empty();
  }

  /// Both programs take `rule` for a list of layers that is absent, but only tfx reads the list.
  void imply(std::string_view key, const std::function<bool(size_t)>& rule) {
    if (marks(key, rule)) erase(key);
    if (numbers(key).size() > 1) {
      warn(fmt::format("llama.cpp ignores the layers that '{}' lists, so its results differ", checkpoint.key(key)));
    }
  }

  /// Declares that llama.cpp attends to the whole context.
  void ignore_window() {
    double shortest = number("context_length");
    for (const double window : numbers("attention.sliding_window")) {
      if (window > 0) shortest = std::min(shortest, window);
    }
    if (shortest < number("context_length")) {
      warn(fmt::format("llama.cpp ignores the sliding window, so its results differ after {} tokens", shortest));
    }
  }

  /// Declares that llama.cpp requires the tensor `output`.
  void untie_head() { checkpoint.tensors.try_emplace("output.weight", checkpoint.tensors.at("token_embd.weight")); }

  /// Declares that llama.cpp refuses the tensor `output`.
  void tie_head() {
    const auto found = checkpoint.tensors.find("output.weight");
    if (found == checkpoint.tensors.end()) return;
    const Tensor &head = found->second, &table = checkpoint.tensors.at("token_embd.weight");
    for (size_t row = 0; row < head.rows(); ++row) {
      if (head.slice(row, 1).values() != table.slice(row, 1).values()) {
        return warn("llama.cpp cannot load this architecture with a head that differs from the embeddings");
      }
      if (row % 1024 == 0) release(head), release(table);
    }
    checkpoint.tensors.erase(found);
  }

  /// Declares that llama.cpp requires the vector `bias` in each layer that has `matrix`, with a value for each of its
  /// rows.
  void supply_bias(std::string_view matrix, std::string_view bias) {
    for (const std::string& name : checkpoint.names(fmt::format("blk.#.{}.weight", matrix))) {
      const std::vector<float> zeros(checkpoint.tensors.at(name).rows());
      checkpoint.tensors.try_emplace(name.substr(0, name.rfind(matrix)).append(bias),
                                     Tensor::from(zeros, {zeros.size()}));
    }
  }

  void scale(std::string_view pattern, double factor) {
    if (factor == 1) return;
    for (const std::string& name : checkpoint.names(pattern)) {
      const Tensor whole = take(name);
      recipes[name] = {whole.shape(), {whole}, [factor](const Tensor& tensor) {
                         std::vector<float> values = tensor.values();
                         for (float& value : values) value = static_cast<float>(value * factor);
                         return Tensor::from(values, tensor.shape());
                       }};
    }
  }

  Tensor take(const std::string& name) { return std::move(checkpoint.tensors.extract(name).mapped()); }

  std::map<std::string, TensorRecipe> recipes{};  ///< the tensors that have left `checkpoint`
  std::vector<std::pair<std::string, double>> assumptions{};
  std::set<std::string> accepted{};
  std::vector<std::string> warnings{};

 private:
  void release(const Tensor& tensor) const { checkpoint.files.evict(tensor.row(0), tensor.row(0) + tensor.bytes()); }
};

}  // namespace tfx::detail
