#pragma once

#include <numbers>

#include "tfx/family/import.hpp"

namespace tfx {
namespace detail {

/// One object of RoPE settings in `config.json`, in the terms of GGUF.
class RopeSettings {
 public:
  RopeSettings(const Checkpoint& checkpoint, std::string object, double default_base, double default_share)
      : checkpoint_(&checkpoint), object_(std::move(object)) {
    const double base = inherited("rope_theta", default_base);
    const double share = std::clamp(inherited("partial_rotary_factor", default_share), 0.0, 1.0);
    const size_t rotated = hf::size(checkpoint, "qk_rope_head_dim",
                                    static_cast<size_t>(static_cast<double>(hf::head_size(checkpoint)) * share));
    if (share < 1 && rotated % 2 != 0) {
      throw Error(ErrorCode::unsupported,
                  "a partial_rotary_factor of {} in '{}' gives {} dimensions, which are not whole pairs", share,
                  object_, rotated);
    }
    numbers["rope.freq_base"] = base;
    numbers["rope.dimension_count"] = static_cast<double>(rotated);

    const auto kind = find<std::string>("rope_type").value_or(find<std::string>("type").value_or("default"));
    const bool has_tables = find<std::vector<float>>("long_factor").has_value();
    if (kind == "longrope" || kind == "su" || (kind == "yarn" && has_tables)) {  // Early Phi-3 has the last two.
      read_long_rope();
    } else if (kind == "yarn") {
      read_yarn();
    } else if (kind == "llama3") {
      read_llama3(base, rotated / 2);
    } else if (kind == "linear") {
      numbers["rope.scaling.factor"] = required<double>("factor");
    } else if (kind == "dynamic") {
      numbers["rope.scaling.dynamic_context_length"] = context();
    } else if (kind != "default") {
      throw Error(ErrorCode::unsupported, "'{}' in config.json has the rope_type '{}', which is not supported", object_,
                  kind);
    }
    if (!yarn && kind != "default" && find<double>("mscale_all_dim").value_or(0) != 0) {
      throw Error(ErrorCode::unsupported, "'{}.mscale_all_dim' in config.json is supported only with YaRN", object_);
    }
  }

  bool yarn = false;
  std::map<std::string, double> numbers;              ///< by key
  std::map<std::string, std::vector<float>> factors;  ///< by tensor
  double longest = 0;                                 ///< the context that the scaling reaches, if it says

 private:
  template <class T>
  std::optional<T> find(std::string_view name) const {
    return checkpoint_->config<T>(fmt::format("{}.{}", object_, name));
  }

  template <class T>
  T required(std::string_view name) const {
    if (auto value = find<T>(name)) return *std::move(value);
    throw Error(ErrorCode::bad_model, "'{}' in config.json lacks '{}'", object_, name);
  }

  /// A setting that may also stand at the top level. transformers drops all of `rope_parameters` for a `rope_scaling`,
  /// and then runs with a value that the model was not trained with.
  double inherited(std::string_view name, double fallback) const {
    if (const auto own = find<double>(name)) return *own;
    const double outer = checkpoint_->config<double>(name).value_or(fallback);
    const double replaced = checkpoint_->config<double>(fmt::format("rope_parameters.{}", name)).value_or(outer);
    if (replaced == outer) return outer;
    throw Error(ErrorCode::bad_model, "'{}' in config.json replaces 'rope_parameters', so it needs \"{}\": {} too",
                object_, name, replaced);
  }

  double context() const { return checkpoint_->metadata.get<double>("config.max_position_embeddings"); }

  double original_context() const {
    constexpr std::string_view name = "original_max_position_embeddings";
    if (const auto outer = checkpoint_->config<double>(name)) return *outer;
    return find<double>(name) ? required<double>(name) : context();
  }

  double extension() const { return find<double>("factor").value_or(context() / original_context()); }

  /// Llama 3 slows long waves by `factor`, keeps short ones, and blends in between.
  void read_llama3(double base, size_t pairs) {
    const auto factor = required<double>("factor");
    const auto low = required<double>("low_freq_factor"), high = required<double>("high_freq_factor");
    const double original = original_context();
    for (size_t i = 0; i < pairs; ++i) {
      const double turns =
          original * std::pow(base, -static_cast<double>(i) / static_cast<double>(pairs)) / (2 * std::numbers::pi);
      const double kept = turns >= high ? 1 : turns <= low ? 0 : (turns - low) / (high - low);
      factors["rope_freqs.weight"].push_back(static_cast<float>(1 / ((1 - kept) / factor + kept)));
    }
  }

  void read_long_rope() {
    const double growth = std::log(std::max(extension(), 1.0));
    factors["rope_factors_long.weight"] = required<std::vector<float>>("long_factor");
    factors["rope_factors_short.weight"] = required<std::vector<float>>("short_factor");
    numbers["rope.scaling.original_context_length"] = original_context();
    numbers["rope.scaling.attn_factor"] =
        find<double>("attention_factor").value_or(std::sqrt(1 + growth / std::log(original_context())));
  }

  void read_yarn() {
    const auto unless_zero = [&](std::string_view name, double fallback) {
      return find<double>(name).value_or(0) != 0 ? required<double>(name) : fallback;
    };
    const double growth = 0.1 * std::log(std::max(extension(), 1.0));
    const double mscale = unless_zero("mscale", 0), all_dimensions = unless_zero("mscale_all_dim", 0);
    const double magnitude =
        mscale != 0 && all_dimensions != 0 ? (1 + mscale * growth) / (1 + all_dimensions * growth) : 1 + growth;
    yarn = true;
    longest = std::floor(std::max(context(), original_context() * extension()));
    numbers.insert({{"rope.scaling.original_context_length", original_context()},
                    {"rope.scaling.factor", extension()},
                    {"rope.scaling.yarn_attn_factor", find<double>("attention_factor").value_or(magnitude)},
                    {"rope.scaling.yarn_log_multiplier", 0.1 * all_dimensions},
                    {"rope.scaling.yarn_beta_fast", unless_zero("beta_fast", 32)},
                    {"rope.scaling.yarn_beta_slow", unless_zero("beta_slow", 1)}});
    if (find<bool>("truncate") == false) numbers["rope.scaling.yarn_truncate"] = 0;
  }

  const Checkpoint* checkpoint_;
  std::string object_;
};

/// The object that holds each layer's settings, or just one for them all.
inline std::vector<std::string> rope_objects(const Checkpoint& checkpoint) {
  const Metadata& keys = checkpoint.metadata;
  const std::string outer = keys.contains_prefix("config.rope_scaling.") ? "rope_scaling" : "rope_parameters";
  const std::string prefix = fmt::format("config.{}.", outer);
  const auto is_by_type = [&](std::string_view object) {
    return std::ranges::any_of(keys.entries(), [&](const auto& entry) {
      return entry.first.starts_with(object) && entry.first.find('.', object.size()) != std::string::npos;
    });
  };
  if (!is_by_type(prefix) && is_by_type("config.rope_parameters.")) {
    throw Error(ErrorCode::unsupported,
                "'rope_parameters' in config.json is by layer type, and a 'rope_scaling' beside it would replace that");
  }
  if (!is_by_type(prefix)) return {outer};

  std::vector<std::string> objects;
  for (size_t layer = 0, layers = hf::size(checkpoint, "num_hidden_layers"); layer < layers; ++layer) {
    const auto type = keys.find<std::string>("config.layer_types", layer);
    if (!type || !keys.contains_prefix(prefix + *type + ".")) {
      throw Error(ErrorCode::unsupported,
                  "'{}' in config.json is by layer type, and 'layer_types' gives layer {} none of those", outer, layer);
    }
    objects.push_back(fmt::format("{}.{}", outer, *type));
  }
  return objects;
}

/// Sets a key to an entry for each layer, or to one value if all layers agree.
template <class T>
void set_by_layer(Checkpoint& checkpoint, std::string_view key, std::vector<T> values) {
  if (std::ranges::count(values, values[0]) == std::ssize(values)) return hf::set(checkpoint, key, values[0]);
  hf::set(checkpoint, key, std::move(values));
}

}  // namespace detail

TFX_INLINE void hf::import_rope(Checkpoint& checkpoint, double default_base, double default_rotated_share) {
  std::vector<detail::RopeSettings> layers;
  std::vector<std::string> types;
  std::map<std::string, double> fallbacks;
  for (const std::string& object : detail::rope_objects(checkpoint)) {
    const detail::RopeSettings& layer = layers.emplace_back(checkpoint, object, default_base, default_rotated_share);
    if (layer.factors != layers[0].factors) {
      throw Error(ErrorCode::unsupported, "'{}' in config.json needs a table of factors that other layers do not share",
                  object);
    }
    types.emplace_back(layer.yarn ? "yarn" : "linear");
    fallbacks.insert(layer.numbers.begin(), layer.numbers.end());
  }
  // A layer without one of these keys has to state the value that changes nothing. It reads none of the others.
  for (const auto& [key, neutral] : {std::pair{"rope.scaling.factor", 1},
                                     {"rope.scaling.yarn_truncate", 1},
                                     {"rope.scaling.yarn_log_multiplier", 0}}) {
    if (fallbacks.contains(key)) fallbacks[key] = neutral;
  }
  for (const auto& [key, fallback] : fallbacks) {
    std::vector<double> values;
    values.reserve(layers.size());
    for (const auto& layer : layers) values.push_back(layer.numbers.contains(key) ? layer.numbers.at(key) : fallback);
    detail::set_by_layer(checkpoint, key, std::move(values));
  }
  for (const auto& [name, factors] : layers[0].factors)
    checkpoint.tensors[name] = Tensor::from(factors, {factors.size()});
  if (std::ranges::none_of(layers, &detail::RopeSettings::yarn)) return;
  detail::set_by_layer(checkpoint, "rope.scaling.type", std::move(types));
  set(checkpoint, "context_length", std::ranges::max_element(layers, {}, &detail::RopeSettings::longest)->longest);
}

}  // namespace tfx
