#pragma once

#include "tfx/family/import.hpp"
#include "tfx/io/layers.hpp"

namespace tfx::hf {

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

TFX_INLINE void keep_text_model(Checkpoint& checkpoint) {
  const std::optional<bool> tied = checkpoint.config<bool>("tie_word_embeddings");  // The outer model owns the head.
  lift_config(checkpoint, "text_config");
  if (tied) checkpoint.metadata.set("config.tie_word_embeddings", *tied);
  for (const char* module : {"vision_tower", "vision_model", "vision_adapter", "vision_projection", "visual",
                             "multi_modal_projector", "embed_vision", "audio_tower", "embed_audio"}) {
    checkpoint.erase(fmt::format("{}.*", module));
    checkpoint.erase(fmt::format("model.{}.*", module));
  }
  checkpoint.rename({{"model.language_model.*", "model.*"}, {"language_model.*", "*"}});
}

TFX_INLINE size_t head_size(const Checkpoint& checkpoint) {
  return size(checkpoint, "head_dim", size(checkpoint, "hidden_size") / size(checkpoint, "num_attention_heads"));
}

TFX_INLINE void supply_defaults(Checkpoint& checkpoint, ConfigValues defaults) {
  Metadata& keys = checkpoint.metadata;
  for (const auto& [name, value] : defaults) {
    const std::string key = fmt::format("config.{}", name);
    if (keys.contains(key) || keys.contains(key + "=null")) continue;
    value == std::floor(value) ? keys.set(key, static_cast<int64_t>(value)) : keys.set(key, value);
  }
}

TFX_INLINE void require_values(const Checkpoint& checkpoint, ConfigValues values) {
  for (const auto& [name, value] : values) {
    if (const double stated = checkpoint.config<double>(name).value_or(value); stated != value) {
      checkpoint.refuse(Error(ErrorCode::unsupported, "'{}' in config.json is {}, and this family supports only {}",
                              name, stated, value));
    }
  }
}

TFX_INLINE void require_text(const Checkpoint& checkpoint, std::string_view name, std::string_view value) {
  if (const auto stated = checkpoint.config<std::string>(name); stated && stated != value) {
    checkpoint.refuse(Error(ErrorCode::unsupported, "'{}' in config.json is '{}', and this family supports only '{}'",
                            name, *stated, value));
  }
}

TFX_INLINE void ignore(Checkpoint& checkpoint, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) checkpoint.metadata.erase(fmt::format("config.{}", name));
}

TFX_INLINE void forbid_unless(const Checkpoint& checkpoint, std::string_view flag, std::string_view pattern) {
  if (checkpoint.config<bool>(flag) == true) return;
  if (const std::vector<std::string> found = checkpoint.names(pattern); !found.empty()) {
    checkpoint.refuse(
        Error(ErrorCode::bad_model, "'{}' is not true in config.json, but there is the tensor '{}'", flag, found[0]));
  }
}

TFX_INLINE void require_if(const Checkpoint& checkpoint, std::string_view flag, std::string_view pattern) {
  forbid_unless(checkpoint, flag, pattern);
  if (checkpoint.config<bool>(flag) == true && checkpoint.names(pattern).empty()) {
    checkpoint.refuse(
        Error(ErrorCode::bad_model, "'{}' is true in config.json, but there is no tensor '{}'", flag, pattern));
  }
}

TFX_INLINE void import_windows(Checkpoint& checkpoint, const std::function<bool(size_t)>& windowed) {
  const auto window = checkpoint.config<int64_t>("sliding_window");
  if (!window || checkpoint.config<bool>("use_sliding_window") == false) return;
  std::vector<int64_t> windows(size(checkpoint, "num_hidden_layers"));
  for (size_t layer = 0; layer < windows.size(); ++layer) {
    const auto type = checkpoint.metadata.find<std::string>("config.layer_types", layer);
    windows[layer] = (type ? type == "sliding_attention" : windowed(layer)) ? *window : 0;
  }
  set(checkpoint, "attention.sliding_window", std::move(windows));
}

TFX_INLINE void require_layer_types(const Checkpoint& checkpoint, std::initializer_list<std::string_view> known) {
  for (const std::string& type :
       checkpoint.config<std::vector<std::string>>("layer_types").value_or(std::vector<std::string>{})) {
    if (std::ranges::count(known, type) > 0) continue;
    checkpoint.refuse(
        Error(ErrorCode::unsupported, "'layer_types' in config.json has '{}', which this family lacks", type));
  }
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

}  // namespace tfx::hf
