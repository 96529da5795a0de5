#pragma once

// Steps of the Hugging Face mappings of families whose layers differ in their windows and positions.

#include "tfx/family/standard_names.hpp"

namespace tfx::hf {

/// Sets a value of `config.json`, for a later step to read.
template <class T>
void set_config(Checkpoint& checkpoint, std::string_view name, T value) {
  checkpoint.metadata.set(fmt::format("config.{}", name), std::move(value));
}

/// Whether each layer has this entry in `layer_types`. Without that list, those that `usual` picks have it.
inline std::vector<int64_t> layers_of_type(const Checkpoint& checkpoint, std::string_view type,
                                           const std::function<bool(size_t)>& usual) {
  require_layer_types(checkpoint, {"full_attention", type});
  std::vector<int64_t> marks(size(checkpoint, "num_hidden_layers"));
  for (size_t layer = 0; layer < marks.size(); ++layer) {
    const auto stated = checkpoint.metadata.find<std::string>("config.layer_types", layer);
    marks[layer] = (stated ? stated == type : usual(layer)) ? 1 : 0;
  }
  return marks;
}

/// Sets a key that `Loader::in_pattern` reads. A single number is a period there, so one layer has to be given one.
inline void set_pattern(Checkpoint& checkpoint, std::string_view key, std::vector<int64_t> marks) {
  if (marks.size() == 1) return set(checkpoint, key, marks[0] != 0 ? 2 : 1);
  set(checkpoint, key, std::move(marks));
}

/// The rule that picks all layers but the last of each `period`.
inline std::function<bool(size_t)> all_but_every(size_t period) {
  return [period](size_t layer) { return (layer + 1) % period != 0; };
}

/// Sets the keys of a `WindowPattern`, given the layers that have a window.
inline void import_window_pattern(Checkpoint& checkpoint, std::vector<int64_t> windowed) {
  const bool any = std::ranges::count(windowed, 1) > 0;
  set(checkpoint, "attention.sliding_window", any ? size(checkpoint, "sliding_window") : 0);
  set_pattern(checkpoint, "attention.sliding_window_pattern", std::move(windowed));
}
inline void import_window_pattern(Checkpoint& checkpoint, size_t usual_period) {
  import_window_pattern(checkpoint, layers_of_type(checkpoint, "sliding_attention", all_but_every(usual_period)));
}

/// Sets `rope.pattern`, and returns whether each layer has RoPE. That is what `no_rope_layers` lists, despite its name.
inline std::vector<int64_t> import_rope_pattern(Checkpoint& checkpoint) {
  const bool listed =
      !checkpoint.config<std::vector<int64_t>>("no_rope_layers").value_or(std::vector<int64_t>{}).empty();
  const auto usual = all_but_every(size(checkpoint, "no_rope_layer_interval", 4));
  std::vector<int64_t> marks(size(checkpoint, "num_hidden_layers"));
  for (size_t layer = 0; layer < marks.size(); ++layer) {
    marks[layer] = (listed ? checkpoint.metadata.get<bool>("config.no_rope_layers", layer) : usual(layer)) ? 1 : 0;
  }
  set_pattern(checkpoint, "rope.pattern", marks);
  return marks;
}

/// Gives a config without settings of RoPE those of its transformers class, which are YaRN's.
inline void supply_yarn(Checkpoint& checkpoint, ConfigValues settings) {
  const Metadata& keys = checkpoint.metadata;
  if (keys.contains_prefix("config.rope_parameters.") || keys.contains_prefix("config.rope_scaling.")) return;
  set_config(checkpoint, "rope_parameters.rope_type", "yarn");
  for (const auto& [name, value] : settings) set_config(checkpoint, fmt::format("rope_parameters.{}", name), value);
}

/// Prepares a config for a `LocalGlobalRope`. The local layers' base becomes `rope.freq_base_swa`, and the global
/// layers' settings become the config's only ones, for `import_rope` to read. A `rope_scaling` is the global layers'.
inline void split_local_rope(Checkpoint& checkpoint, double default_local_base) {
  require_text(checkpoint, "rope_parameters.sliding_attention.rope_type", "default");
  require_text(checkpoint, "rope_parameters.sliding_attention.type", "default");
  set(checkpoint, "rope.freq_base_swa",
      checkpoint.config<double>("rope_parameters.sliding_attention.rope_theta").value_or(default_local_base));
  Metadata global;
  for (const std::string_view object :
       {"rope_parameters.sliding_attention.", "rope_parameters.full_attention.", "rope_scaling."}) {
    const std::string prefix = fmt::format("config.{}", object);
    while (checkpoint.metadata.contains_prefix(prefix)) {
      const auto [key, value] = *checkpoint.metadata.entries().lower_bound(prefix);
      if (!object.ends_with("sliding_attention."))
        global.set("config.rope_parameters." + key.substr(prefix.size()), value);
      checkpoint.metadata.erase(key);
    }
  }
  checkpoint.metadata.update(global);
}

/// Renames the four norms of a `Sandwich` block. It comes before `import_standard_names`, which knows only two.
inline void import_sandwich_norms(Checkpoint& checkpoint) {
  checkpoint.rename({{"*.post_attention_layernorm", "*.post_attention_norm"},
                     {"*.pre_feedforward_layernorm", "*.ffn_norm"},
                     {"*.post_feedforward_layernorm", "*.post_ffw_norm"}});
}

}  // namespace tfx::hf
