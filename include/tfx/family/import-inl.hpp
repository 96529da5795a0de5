#pragma once

#include <numbers>

#include "tfx/family/import.hpp"
#include "tfx/io/layers.hpp"

namespace tfx {
namespace detail {

template <class T>
T required_rope_setting(const Checkpoint& checkpoint, std::string_view name) {
  if (auto value = hf::rope_setting<T>(checkpoint, name)) return *std::move(value);
  throw Error(ErrorCode::bad_model, "the RoPE scaling in config.json lacks '{}'", name);
}

inline void set_rope_factors(Checkpoint& checkpoint, const std::string& name, const std::vector<float>& factors) {
  checkpoint.tensors[name] = Tensor::from(factors, {factors.size()});
}

/// Llama 3 slows long waves by `factor`, keeps short ones, and blends in between.
inline void import_llama3_rope(Checkpoint& checkpoint, double base, size_t pairs) {
  const auto setting = [&](std::string_view name) { return required_rope_setting<double>(checkpoint, name); };
  const double factor = setting("factor"), low = setting("low_freq_factor"), high = setting("high_freq_factor");
  const double original = setting("original_max_position_embeddings");
  std::vector<float> divisors(pairs);
  for (size_t i = 0; i < pairs; ++i) {
    const double turns =
        original * std::pow(base, -static_cast<double>(i) / static_cast<double>(pairs)) / (2 * std::numbers::pi);
    const double kept = turns >= high ? 1 : turns <= low ? 0 : (turns - low) / (high - low);
    divisors[i] = static_cast<float>(1 / ((1 - kept) / factor + kept));
  }
  set_rope_factors(checkpoint, "rope_freqs.weight", divisors);
}

inline void import_extended_rope(Checkpoint& checkpoint, bool yarn) {
  const auto setting = [&](std::string_view name) { return hf::rope_setting<double>(checkpoint, name); };
  const auto context = static_cast<double>(checkpoint.metadata.get<size_t>("config.max_position_embeddings"));
  const double original = checkpoint.config<double>("original_max_position_embeddings")
                              .value_or(setting("original_max_position_embeddings").value_or(context));
  const double factor = setting("factor").value_or(context / original), growth = std::log(std::max(factor, 1.0));
  hf::set(checkpoint, "rope.scaling.original_context_length", original);
  if (!yarn) {
    set_rope_factors(checkpoint, "rope_factors_long.weight",
                     required_rope_setting<std::vector<float>>(checkpoint, "long_factor"));
    set_rope_factors(checkpoint, "rope_factors_short.weight",
                     required_rope_setting<std::vector<float>>(checkpoint, "short_factor"));
    hf::set(checkpoint, "rope.scaling.attn_factor",
            setting("attention_factor").value_or(std::sqrt(1 + growth / std::log(original))));
    return;
  }

  if (setting("truncate") == 0) throw Error(ErrorCode::unsupported, "YaRN with \"truncate\": false is not supported");
  const double mscale = setting("mscale").value_or(0), all_dimensions = setting("mscale_all_dim").value_or(0);
  const double magnitude = mscale != 0 && all_dimensions != 0
                               ? (1 + 0.1 * mscale * growth) / (1 + 0.1 * all_dimensions * growth)
                               : 1 + 0.1 * growth;
  hf::set(checkpoint, "context_length", std::floor(std::max(context, original * factor)));
  hf::set(checkpoint, "rope.scaling.type", "yarn");
  hf::set(checkpoint, "rope.scaling.factor", factor);
  hf::set(checkpoint, "rope.scaling.yarn_attn_factor", setting("attention_factor").value_or(magnitude));
  hf::set(checkpoint, "rope.scaling.yarn_log_multiplier", 0.1 * all_dimensions);
  hf::set(checkpoint, "rope.scaling.yarn_beta_fast", setting("beta_fast").value_or(32));
  hf::set(checkpoint, "rope.scaling.yarn_beta_slow", setting("beta_slow").value_or(1));
}

}  // namespace detail

namespace hf {

TFX_INLINE size_t size(const Checkpoint& checkpoint, std::string_view name, std::optional<size_t> fallback) {
  std::optional<size_t> value = checkpoint.config<size_t>(name);
  if (!value) value = fallback;
  if (!value) throw Error(ErrorCode::bad_model, "config.json lacks '{}'", name);
  if (*value == 0 || *value > (name == "num_hidden_layers" ? detail::max_layers : size_t{1} << 24)) {
    throw Error(ErrorCode::bad_model, "'{}' in config.json cannot be {}", name, *value);
  }
  return *value;
}

TFX_INLINE void lift_config(Checkpoint& checkpoint, std::string_view object) {
  const std::string prefix = fmt::format("config.{}.", object);
  for (const auto& [key, value] : checkpoint.metadata.entries()) {
    if (key.starts_with(prefix)) checkpoint.metadata.set("config." + key.substr(prefix.size()), value);
  }
}

TFX_INLINE size_t head_size(const Checkpoint& checkpoint) {
  return size(checkpoint, "head_dim", size(checkpoint, "hidden_size") / size(checkpoint, "num_attention_heads"));
}

TFX_INLINE void import_rope(Checkpoint& checkpoint, double default_base, double default_rotated_share) {
  const double base = rope_setting<double>(checkpoint, "rope_theta").value_or(default_base);
  const double share = rope_setting<double>(checkpoint, "partial_rotary_factor").value_or(default_rotated_share);
  const size_t rotated =
      size(checkpoint, "qk_rope_head_dim",
           static_cast<size_t>(static_cast<double>(head_size(checkpoint)) * std::clamp(share, 0.0, 1.0)));
  set(checkpoint, "rope.freq_base", base);
  set(checkpoint, "rope.dimension_count", rotated);

  const std::string type = rope_setting<std::string>(checkpoint, "rope_type")
                               .value_or(rope_setting<std::string>(checkpoint, "type").value_or("default"));
  const bool has_factor_tables = rope_setting<std::vector<float>>(checkpoint, "long_factor").has_value();
  if (type == "linear") {
    set(checkpoint, "rope.scaling.factor", detail::required_rope_setting<double>(checkpoint, "factor"));
  } else if (type == "llama3") {
    detail::import_llama3_rope(checkpoint, base, rotated / 2);
  } else if (type == "yarn" || type == "longrope" || type == "su") {
    detail::import_extended_rope(checkpoint,
                                 type == "yarn" && !has_factor_tables);  // Early Phi-3 says "yarn" for LongRoPE.
  } else if (type != "default" && type != "dynamic") {  // Dynamic scaling begins only past the context limit.
    throw Error(ErrorCode::unsupported, "the RoPE scaling '{}' is not supported", type);
  }
}

TFX_INLINE void import_windows(Checkpoint& checkpoint, size_t first_windowed) {
  const auto window = checkpoint.config<int64_t>("sliding_window");
  if (!window || checkpoint.config<bool>("use_sliding_window") == false) return;
  std::vector<int64_t> windows(size(checkpoint, "num_hidden_layers"));
  for (size_t layer = 0; layer < windows.size(); ++layer) {
    const auto type = checkpoint.metadata.find<std::string>("config.layer_types", layer);
    windows[layer] = (type ? type == "sliding_attention" : layer >= first_windowed) ? *window : 0;
  }
  set(checkpoint, "attention.sliding_window", std::move(windows));
}

TFX_INLINE void import_layer_types(Checkpoint& checkpoint, std::string_view key, std::string_view type) {
  const auto types = checkpoint.config<std::vector<std::string>>("layer_types");
  if (!types) return;
  std::vector<int64_t> marks(types->size());
  std::ranges::transform(*types, marks.begin(), [&](const std::string& stated) { return stated == type; });
  set(checkpoint, key, std::move(marks));
}

TFX_INLINE Tensor reorder_outputs(const Tensor& tensor, const std::function<size_t(size_t)>& source) {
  if (tensor.shape().size() > 1) return tensor.select_rows(tensor.rows(), source);
  return Tensor::from(Tensor::from(tensor.values(), {1, tensor.size()}).select_rows(tensor.size(), source).values(),
                      tensor.shape());
}

TFX_INLINE void map_values(Checkpoint& checkpoint, std::string_view pattern, float (*function)(float)) {
  checkpoint.edit(pattern, [&](const Tensor& tensor) {
    std::vector<float> values = tensor.values();
    std::ranges::transform(values, values.begin(), function);
    return Tensor::from(values, tensor.shape());
  });
}

TFX_INLINE void stack_vectors(Checkpoint& checkpoint, std::string_view pattern) {
  for (const std::string& first : checkpoint.names(fmt::format("{}.0", pattern))) {
    const size_t dot = first.rfind(".0");
    const std::string stem = first.substr(0, dot), suffix = first.substr(dot + 2);
    std::vector<float> values;
    size_t count = 0;
    while (const auto part = checkpoint.tensors.extract(fmt::format("{}.{}{}", stem, count, suffix))) {
      std::ranges::copy(part.mapped().values(), std::back_inserter(values));
      ++count;
    }
    checkpoint.tensors[stem + suffix] = Tensor::from(values, {values.size() / std::max<size_t>(count, 1), count});
  }
}

}  // namespace hf
}  // namespace tfx
