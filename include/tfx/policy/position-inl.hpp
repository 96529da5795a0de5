#pragma once

#include <cmath>
#include <numbers>

#include "tfx/policy/position.hpp"

namespace tfx {

TFX_INLINE void apply_yarn(const Loader& loader, double base, double factor, std::span<float> frequencies) {
  const auto pairs = static_cast<double>(frequencies.size());
  const auto original =
      static_cast<double>(loader.size("rope.scaling.original_context_length", loader.find<size_t>("context_length")));
  const auto pair_turning = [&](double turns) {
    return pairs * std::log(original / (2 * std::numbers::pi * turns)) / std::log(base);
  };
  const double fast = pair_turning(loader.positive("rope.scaling.yarn_beta_fast", 32));
  const double slow = pair_turning(loader.positive("rope.scaling.yarn_beta_slow", 1));
  const bool whole_pairs = loader.get<bool>("rope.scaling.yarn_truncate", true);
  const double low = std::max(0.0, whole_pairs ? std::floor(fast) : fast);
  const double high = std::min(2 * pairs - 1, whole_pairs ? std::ceil(slow) : slow);
  for (size_t i = 0; i < frequencies.size(); ++i) {
    const double slowed = std::clamp((static_cast<double>(i) - low) / std::max(high - low, 0.001), 0.0, 1.0);
    frequencies[i] *= static_cast<float>(1 - slowed + slowed / factor);
  }
}

TFX_INLINE float rope_factor(const Loader& loader) {
  const std::string_view key = loader.find<float>("rope.scaling.factor") ? "rope.scaling.factor" : "rope.scale_linear";
  return loader.get<float>(key, 0) == 0 ? 1 : loader.positive(key);
}

TFX_INLINE Vector load_frequencies(const Loader& loader, size_t pairs, std::string_view divisors) {
  const double base = loader.positive("rope.freq_base", 10000);
  std::vector<float> frequencies =
      divisors.empty() ? std::vector<float>(pairs, 1) : loader.global().tensor(divisors, {pairs}).values();
  for (size_t i = 0; i < pairs; ++i) {
    frequencies[i] =
        static_cast<float>(std::pow(base, -static_cast<double>(i) / static_cast<double>(pairs)) / frequencies[i]);
  }

  const auto scaling = loader.get<std::string>("rope.scaling.type", "linear");
  const float factor = rope_factor(loader);
  if (scaling == "linear") {
    for (float& frequency : frequencies) frequency /= factor;
  } else if (scaling == "yarn") {
    apply_yarn(loader, base, factor, frequencies);
  } else if (scaling != "none" && scaling != "longrope") {
    throw Error(ErrorCode::unsupported, "the RoPE scaling '{}' is not supported", scaling);
  }
  return loader.keep(std::move(frequencies));
}

TFX_INLINE Rotation load_rotation(const Loader& loader, size_t head_size, bool adjacent) {
  const size_t rotated = loader.size("rope.dimension_count", head_size / 2 * 2);
  loader.require(rotated % 2 == 0 && rotated <= head_size, "rope.dimension_count", "be even and at most the head size");
  if (const auto limit = loader.find<size_t>("rope.scaling.dynamic_context_length");
      limit && loader.context() > limit) {
    throw Error(ErrorCode::unsupported, "the RoPE scaling 'dynamic' is supported only up to a context of {}", *limit);
  }
  Rotation rotation{
      .head_size = head_size, .adjacent = adjacent, .magnitude = loader.positive("rope.scaling.attn_factor", 1)};
  if (loader.find<std::string>("rope.scaling.type") == "yarn") {
    rotation.magnitude *=
        loader.positive("rope.scaling.yarn_attn_factor", 1 + 0.1F * std::log(std::max(rope_factor(loader), 1.0F)));
  }
  const Loader global = loader.global();
  if (global.has("rope_factors_long")) {
    loader.depend_on_length(loader.size("rope.scaling.original_context_length"));
    rotation.frequencies = load_frequencies(loader, rotated / 2, "rope_factors_short");
    rotation.long_frequencies = load_frequencies(loader, rotated / 2, "rope_factors_long");
  } else {
    rotation.frequencies = load_frequencies(loader, rotated / 2, global.has("rope_freqs") ? "rope_freqs" : "");
  }
  return rotation;
}

}  // namespace tfx
