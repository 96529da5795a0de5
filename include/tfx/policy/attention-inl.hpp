#pragma once

#include "tfx/policy/attention.hpp"

namespace tfx {

TFX_INLINE AttentionShape load_attention_shape(const Loader& loader) {
  AttentionShape shape;
  shape.heads = loader.size("attention.head_count");
  shape.kv_heads = loader.size("attention.head_count_kv", shape.heads);
  loader.require(shape.heads % shape.kv_heads == 0, "attention.head_count_kv", "divide the number of heads");
  shape.key_size = loader.size("attention.key_length", loader.width() / shape.heads);
  shape.value_size = loader.size("attention.value_length", loader.width() / shape.heads);
  shape.scale = 1 / std::sqrt(static_cast<float>(shape.key_size));
  return shape;
}

TFX_INLINE std::vector<Linear> load_qkv(const Loader& loader, const AttentionShape& shape, bool gated,
                                        std::optional<size_t> inputs) {
  const size_t width = inputs.value_or(loader.width()), q = shape.heads * shape.key_size * (gated ? 2 : 1);
  const size_t k = shape.kv_heads * shape.key_size, v = shape.kv_heads * shape.value_size;
  if (loader.has("attn_qkv")) return loader.split_linear("attn_qkv", width, {q, k, v});
  return {loader.linear("attn_q", width, q), loader.linear("attn_k", width, k), loader.linear("attn_v", width, v)};
}

namespace detail {

TFX_INLINE size_t layer_with_keys(const Loader& loader, const AttentionShape& shape) {
  const auto layout = [](const AttentionShape& of) {
    return std::array{of.kv_heads, of.key_size, of.value_size, of.window, size_t{of.latent}, size_t{of.causal}};
  };
  for (size_t layer = loader.layer().value_or(0); layer-- > 0;) {
    const std::optional<AttentionShape> cache = loader.cache_in(layer);
    if (cache && layout(*cache) == layout(shape)) return layer;
  }
  throw Error(ErrorCode::bad_model,
              "layer {} shares keys, but no earlier layer caches {} heads of {} with a window of {}",
              loader.layer().value_or(0), shape.kv_heads, shape.key_size, shape.window);
}

TFX_INLINE Vector rotated_part(const Loader& loader, Vector key_bias, const Rotation& rotation) {
  std::vector<float> kept(key_bias.size());
  for (size_t head = 0; head < kept.size(); head += rotation.head_size) {
    std::ranges::copy(key_bias.subspan(head + rotation.offset, 2 * rotation.frequencies.size()),
                      &kept[head + rotation.offset]);
  }
  return loader.keep(std::move(kept));
}

}  // namespace detail
}  // namespace tfx
