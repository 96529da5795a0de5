#pragma once

// Steps that the Hugging Face mappings of several families share. `config.json` may be spelt as transformers 4 or 5
// does.

#include "tfx/io/checkpoint.hpp"
#include "tfx/model/family.hpp"
#include "tfx/policy/policies.hpp"

namespace tfx::hf {

/// Sets one of the architecture's keys.
template <class T>
void set(Checkpoint& checkpoint, std::string_view key, T value) {
  checkpoint.metadata.set(checkpoint.key(key), std::move(value));
}

/// A size from `config.json`, between 1 and 2^24. Throws if it is missing and there is no fallback.
size_t size(const Checkpoint& checkpoint, std::string_view name, std::optional<size_t> fallback = {});

/// Copies the members of one object of `config.json` to its top level.
void lift_config(Checkpoint& checkpoint, std::string_view object);

size_t head_size(const Checkpoint& checkpoint);

/// A RoPE setting, wherever the config keeps it.
template <class T>
std::optional<T> rope_setting(const Checkpoint& checkpoint, std::string_view name) {
  for (const std::string_view place : {"rope_parameters.", "rope_scaling.", ""}) {
    if (auto value = checkpoint.config<T>(fmt::format("{}{}", place, name))) return value;
  }
  return std::nullopt;
}

/// Sets the `rope.` keys and factor tensors. The defaults are the family's, for a config that states none.
void import_rope(Checkpoint& checkpoint, double default_base = 10000, double default_rotated_share = 1);

/// Sets `attention.sliding_window` for each layer. Without `layer_types`, the layers from `first_windowed` on have it.
void import_windows(Checkpoint& checkpoint, size_t first_windowed = 0);

/// If the config has `layer_types`, sets `key` to an array that marks the layers of this type.
void import_layer_types(Checkpoint& checkpoint, std::string_view key, std::string_view type);

/// A weight or a bias whose output i is output `source(i)` of `tensor`.
Tensor reorder_outputs(const Tensor& tensor, const std::function<size_t(size_t)>& source);

/// Replaces each value of the matching tensors.
void map_values(Checkpoint& checkpoint, std::string_view pattern, float (*function)(float));

/// Joins the vectors `NAME.0`, `NAME.1` and so on into one tensor `NAME`, for each `NAME` that matches.
void stack_vectors(Checkpoint& checkpoint, std::string_view pattern);

}  // namespace tfx::hf

#ifndef TFX_COMPILED
#include "tfx/family/import-inl.hpp"
#endif
