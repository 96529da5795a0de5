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

/// Reads a size from `config.json`, which must be between 1 and 2^24. Throws if it is missing and there is no fallback.
size_t size(const Checkpoint& checkpoint, std::string_view name, std::optional<size_t> fallback = {});

/// Copies the members of one object of `config.json` to its top level.
void lift_config(Checkpoint& checkpoint, std::string_view object);

/// Leaves only the language model of a folder that also holds encoders, as if it had been saved alone. `text_config`
/// moves to the top level, its `model_type` too, and the tensors of vision and audio towers are passed over. A folder
/// that holds only a language model stays as it is.
void keep_text_model(Checkpoint& checkpoint);

/// Reads `head_dim`, or else divides the width among the heads.
size_t head_size(const Checkpoint& checkpoint);

/// Pairs of a name in `config.json` and a value.
using ConfigValues = std::initializer_list<std::pair<std::string_view, double>>;

/// Gives `config.json` the defaults of its transformers class, for the names that it lacks. A null stays one.
void supply_defaults(Checkpoint& checkpoint, ConfigValues defaults);

/// Throws if `config.json` gives one of these names another value. Flags are 0 and 1.
void require_values(const Checkpoint& checkpoint, ConfigValues values);
/// Does the same for a name whose value is a text.
void require_text(const Checkpoint& checkpoint, std::string_view name, std::string_view value);

/// Removes names that the family's transformers class does not read, so that no later step does.
void ignore(Checkpoint& checkpoint, std::initializer_list<std::string_view> names);

/// Policies go by the tensors that are there, and transformers by a flag, which is off if it is absent. This throws
/// if the flag is off and tensors match the pattern.
void forbid_unless(const Checkpoint& checkpoint, std::string_view flag, std::string_view pattern);
/// Does the same, and also throws if the flag is on and none does.
void require_if(const Checkpoint& checkpoint, std::string_view flag, std::string_view pattern);

/// Sets the `rope.` keys and factor tensors. The defaults are the family's, for a config that states none. Where the
/// settings are listed by layer type, so that layers differ, a key gets an entry for each layer.
void import_rope(Checkpoint& checkpoint, double default_base = 10000, double default_rotated_share = 1);

/// Refuses a partial rotation, for a family that always rotates whole heads.
inline void require_whole_rotation(const Checkpoint& checkpoint) {
  require_values(checkpoint, {{"partial_rotary_factor", 1},
                              {"rope_parameters.partial_rotary_factor", 1},
                              {"rope_scaling.partial_rotary_factor", 1}});
}

/// Sets `attention.sliding_window` for each layer. Without `layer_types`, the layers that `windowed` picks have it.
void import_windows(Checkpoint& checkpoint, const std::function<bool(size_t)>& windowed);
inline void import_windows(Checkpoint& checkpoint, size_t first_windowed = 0) {
  import_windows(checkpoint, [=](size_t layer) { return layer >= first_windowed; });
}

/// Throws if `layer_types` has an entry that is not among these.
void require_layer_types(const Checkpoint& checkpoint, std::initializer_list<std::string_view> known);

/// If the config has `layer_types`, sets `key` to an array that marks the layers of this type.
void import_layer_types(Checkpoint& checkpoint, std::string_view key, std::string_view type);

/// Returns a weight or a bias whose output i is output `source(i)` of `tensor`.
Tensor reorder_outputs(const Tensor& tensor, const std::function<size_t(size_t)>& source);

/// Replaces each value of the matching tensors.
void map_values(Checkpoint& checkpoint, std::string_view pattern, float (*function)(float));

/// Joins the vectors `NAME.0`, `NAME.1` and so on into one tensor `NAME`, for each `NAME` that matches.
void stack_vectors(Checkpoint& checkpoint, std::string_view pattern);

}  // namespace tfx::hf

#ifndef TFX_COMPILED
#include "tfx/family/import-inl.hpp"
#include "tfx/family/import_rope-inl.hpp"
#endif
