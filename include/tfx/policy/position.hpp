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

/// Scales the frequencies of a rotation with this base as YaRN does. It slows by `factor` the pairs that turn less than
/// once over the original context, keeps those that turn more than 32 times, and blends in between. The keys
/// `rope.scaling.yarn_*` may change those limits.
inline void apply_yarn(const Loader& loader, double base, double factor, std::span<float> frequencies) {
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

/// The factor by which the file stretches its positions, or 1.
inline float rope_factor(const Loader& loader) {
  const std::string_view key = loader.find<float>("rope.scaling.factor") ? "rope.scaling.factor" : "rope.scale_linear";
  return loader.get<float>(key, 0) == 0 ? 1 : loader.positive(key);
}

/// The frequencies of `pairs` pairs, with the file's base and scaling. Each is divided by its entry in the tensor
/// `divisors`, unless that name is empty.
inline Vector load_frequencies(const Loader& loader, size_t pairs, std::string_view divisors = {}) {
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

/// The rotation that the file states for heads of this size, with its scaling and YaRN's magnitude.
inline Rotation load_rotation(const Loader& loader, size_t head_size, bool adjacent) {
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

/// Rotary positions on the first `rope.dimension_count` dimensions of each head, with the scaling that the file states:
/// linear, Llama 3, YaRN or LongRoPE. LongRoPE picks its table by the length of the whole sequence.
template <class Pairing>
class Rope {
 public:
  Rope(const Loader& loader, size_t head_size) : rotation_(load_rotation(loader, head_size, Pairing::adjacent)) {}

  void forward(Step& step, Rows x) const { step.ops().rotate(rotation_, step.segments(), x); }
  const Rotation& fused() const { return rotation_; }

 private:
  Rotation rotation_;
};

/// Each axis turns a run of pairs, as in Qwen2-VL.
struct ContiguousAxes {
  static constexpr bool interleaved = false;
};

/// The axes take turns, as in Qwen3-VL.
struct InterleavedAxes {
  static constexpr bool interleaved = true;
};

/// Rotary positions along several axes, such as time, height and width. `rope.dimension_sections` gives the number of
/// pairs that turn by each of a row's `Segment::coordinates`. For rows without coordinates it is the same as `Rope`.
template <class Pairing, class Axes>
class MultiAxisRope {
 public:
  MultiAxisRope(const Loader& loader, size_t head_size)
      : rotation_(load_rotation(loader, head_size, Pairing::adjacent)) {
    constexpr std::string_view key = "rope.dimension_sections";
    auto sections = loader.global().get<std::vector<uint32_t>>(key);
    while (!sections.empty() && sections.back() == 0) sections.pop_back();
    loader.require(!sections.empty() && sections.size() <= max_axes && std::ranges::count(sections, 0U) == 0 &&
                       std::accumulate(sections.begin(), sections.end(), size_t{0}) == rotation_.frequencies.size(),
                   key, "share the rotated pairs among one to four axes");
    std::ranges::copy(sections, rotation_.sections.begin());
    rotation_.interleaved = Axes::interleaved;
  }

  void forward(Step& step, Rows x) const { step.ops().rotate(rotation_, step.segments(), x); }
  const Rotation& fused() const { return rotation_; }

 private:
  Rotation rotation_;
};

template <>
inline constexpr bool portable<NoPosition> = true;
template <class Pairing>
inline constexpr bool portable<Rope<Pairing>> = true;
template <class Pairing, class Axes>
inline constexpr bool portable<MultiAxisRope<Pairing, Axes>> = true;

}  // namespace tfx
