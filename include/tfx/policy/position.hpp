#pragma once

#include <numbers>

#include "tfx/policy/loader.hpp"
#include "tfx/policy/step.hpp"

namespace tfx {

/// Marks rows with their positions, in place. It is built for runs of one size: heads in attention, or whole rows as an
/// `InputPosition`.
template <class P>
concept PositionPolicy = std::constructible_from<P, const Loader&, size_t> &&
                         requires(const P& position, Step& step, Rows rows) { position.forward(step, rows); };

/// A position that attention can apply as it stores its keys.
template <class P>
concept FusedPosition = PositionPolicy<P> && requires(const P& position) {
  { position.fused() } -> std::same_as<const Rotation&>;
};

struct NoPosition {
  NoPosition(const Loader& /*loader*/, size_t /*size*/) {}
  void forward(Step& /*step*/, Rows /*x*/) const {}
};

/// RoPE turns dimensions (2i, 2i + 1).
struct Adjacent {
  static constexpr bool adjacent = true;
};

/// RoPE turns dimensions (i, i + n/2).
struct Halves {
  static constexpr bool adjacent = false;
};

namespace detail {

/// What each frequency is divided by: Llama 3's table, or the LongRoPE table that suits the configured context.
inline std::vector<float> rope_divisors(const Loader& loader, size_t pairs) {
  const Loader global = loader.global();
  if (global.has("rope_freqs")) return global.tensor("rope_freqs", {pairs}).values();
  if (!global.has("rope_factors_long")) return std::vector<float>(pairs, 1);
  const Tensor long_factors = global.tensor("rope_factors_long", {pairs});
  const Tensor short_factors = global.tensor("rope_factors_short", {pairs});
  return (loader.context() > loader.get<size_t>("rope.scaling.original_context_length") ? long_factors : short_factors)
      .values();
}

/// YaRN slows the pairs that turn less than once over the original context, keeps those that turn more than 32 times,
/// and blends in between.
inline void apply_yarn(const Loader& loader, double base, double factor, std::span<float> frequencies) {
  const auto pairs = static_cast<double>(frequencies.size());
  const auto original =
      static_cast<double>(loader.size("rope.scaling.original_context_length", loader.find<size_t>("context_length")));
  const auto pair_turning = [&](double turns) {
    return pairs * std::log(original / (2 * std::numbers::pi * turns)) / std::log(base);
  };
  const double low = std::max(0.0, std::floor(pair_turning(loader.positive("rope.scaling.yarn_beta_fast", 32))));
  const double high =
      std::min(2 * pairs - 1, std::ceil(pair_turning(loader.positive("rope.scaling.yarn_beta_slow", 1))));
  for (size_t i = 0; i < frequencies.size(); ++i) {
    const double slowed = std::clamp((static_cast<double>(i) - low) / std::max(high - low, 0.001), 0.0, 1.0);
    frequencies[i] *= static_cast<float>(1 - slowed + slowed / factor);
  }
}

inline float rope_factor(const Loader& loader) {
  const std::string_view key = loader.find<float>("rope.scaling.factor") ? "rope.scaling.factor" : "rope.scale_linear";
  return loader.get<float>(key, 0) == 0 ? 1 : loader.positive(key);
}

inline Rotation load_rotation(const Loader& loader, size_t head_size, bool adjacent) {
  const size_t rotated = loader.size("rope.dimension_count", head_size / 2 * 2);
  loader.require(rotated % 2 == 0 && rotated <= head_size, "rope.dimension_count", "be even and at most the head size");
  const double base = loader.positive("rope.freq_base", 10000);
  std::vector<float> frequencies = rope_divisors(loader, rotated / 2);
  for (size_t i = 0; i < frequencies.size(); ++i) {
    frequencies[i] = static_cast<float>(std::pow(base, -2.0 * static_cast<double>(i) / static_cast<double>(rotated)) /
                                        frequencies[i]);
  }

  const auto scaling = loader.get<std::string>("rope.scaling.type", "linear");
  const float factor = rope_factor(loader);
  float magnitude = loader.positive("rope.scaling.attn_factor", 1);
  if (scaling == "linear") {
    for (float& frequency : frequencies) frequency /= factor;
  } else if (scaling == "yarn") {
    apply_yarn(loader, base, factor, frequencies);
    magnitude *= loader.positive("rope.scaling.yarn_attn_factor", 1 + 0.1F * std::log(std::max(factor, 1.0F)));
  } else if (scaling != "none" && scaling != "longrope") {
    throw Error(ErrorCode::unsupported, "the RoPE scaling '{}' is not supported", scaling);
  }
  return {.head_size = head_size,
          .adjacent = adjacent,
          .magnitude = magnitude,
          .frequencies = loader.keep(std::move(frequencies))};
}

}  // namespace detail

/// Rotary positions on the first `rope.dimension_count` dimensions of each head, with the scaling that the file states:
/// linear, Llama 3, YaRN or LongRoPE.
template <class Pairing>
class Rope {
 public:
  Rope(const Loader& loader, size_t head_size)
      : rotation_(detail::load_rotation(loader, head_size, Pairing::adjacent)) {}

  void forward(Step& step, Rows x) const { step.ops().rotate(rotation_, step.segments(), x); }
  const Rotation& fused() const { return rotation_; }

 private:
  Rotation rotation_;
};

template <>
inline constexpr bool portable<NoPosition> = true;
template <class Pairing>
inline constexpr bool portable<Rope<Pairing>> = true;

}  // namespace tfx
