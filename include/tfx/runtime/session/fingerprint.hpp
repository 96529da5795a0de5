#pragma once

// What a saved session is matched with a model by.

#include "tfx/core/checksum.hpp"
#include "tfx/policy/loader.hpp"
#include "tfx/runtime/engine/model_data.hpp"
#include "tfx/runtime/model.hpp"

namespace tfx::detail {

/// The start of a tensor's first, middle and last rows, each filled up to whole words.
inline std::vector<std::byte> samples_of(const Tensor& tensor) {
  constexpr size_t sample_bytes = 256;
  std::vector<std::byte> samples;
  for (const size_t row : {size_t{0}, tensor.rows() / 2, tensor.rows() - 1}) {
    samples.insert(samples.end(), tensor.row(row), tensor.row(row) + std::min(sample_bytes, tensor.row_bytes()));
    samples.resize(round_up(samples.size(), sizeof(uint64_t)));
  }
  return samples;
}

/// By name, for tensors whose bytes are on another machine.
using Samples = std::map<std::string, std::vector<std::byte>>;

/// Of the tensors as the files have them: names, formats, shapes and samples. It is quick, but models that differ in
/// other rows have the same. Converted files and sessions of format 1 store the result: it can never change.
inline uint64_t sampled_identity(const Checkpoint& checkpoint, const Samples& absent = {}) {
  Checksum sum;
  for (const auto& [name, tensor] : checkpoint.tensors) {
    sum.add(name);
    sum.add(tensor.format().gguf_id());
    for (const size_t extent : tensor.shape()) sum.add(extent);
    sum.add(absent.contains(name) ? absent.at(name) : samples_of(tensor));
  }
  return sum.value();
}

/// Of all else that a state depends on. When this differs, a session's state is computed again from its tokens.
inline uint64_t settings_of(const ModelData& model, const LoadContext& built) {
  constexpr uint64_t state_revision = 2;  // Raise it when a built-in state changes its layout or its meaning.
  Checksum sum;
  sum.add(state_revision);
  sum.add(built.quantized_cache ? 1U : 0U);
  if (model.network.entrance) sum.add(model.network.entrance->composition());
  for (const auto& layer : model.network.layers) sum.add(layer->composition());
  for (const Inventory::Item& item : built.matrices) sum.add(item.matrix.format.gguf_id());
  for (const std::vector<float>& values : model.weights.vectors()) sum.add(std::as_bytes(std::span(values)));
  const std::string prefix = built.checkpoint->key("");
  for (const auto& [key, value] : built.checkpoint->metadata.entries()) {
    if (!key.starts_with(prefix)) continue;
    sum.add(key);
    if (const auto* integer = std::get_if<int64_t>(&value)) sum.add(static_cast<uint64_t>(*integer));
    if (const auto* real = std::get_if<double>(&value)) sum.add(std::bit_cast<uint64_t>(*real));
    if (const auto* text = std::get_if<std::string>(&value)) sum.add(*text);
    if (const auto* by_layer = std::get_if<std::vector<int64_t>>(&value)) sum.add(std::as_bytes(std::span(*by_layer)));
    if (const auto* by_layer = std::get_if<std::vector<double>>(&value)) sum.add(std::as_bytes(std::span(*by_layer)));
  }
  return sum.value();
}

}  // namespace tfx::detail
