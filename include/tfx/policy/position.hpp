#pragma once

#include "tfx/policy/loader.hpp"
#include "tfx/policy/step.hpp"

namespace tfx {

/// A policy that marks rows with their positions, in place. It is built for runs of one size: heads in attention, or
/// whole rows as an `InputPosition`.
template <class P>
concept PositionPolicy = std::constructible_from<P, const Loader&, size_t> &&
                         requires(const P& position, Step& step, Rows rows) { position.forward(step, rows); };

/// A position that attention can apply as it stores its keys.
template <class P>
concept FusedPosition = PositionPolicy<P> && requires(const P& position) {
  { position.fused() } -> std::same_as<const Rotation&>;
};

/// A position that leaves the rows as they are.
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
void apply_yarn(const Loader& loader, double base, double factor, std::span<float> frequencies);

/// The factor by which the file stretches its positions, or 1.
float rope_factor(const Loader& loader);

/// The frequencies of `pairs` pairs, with the file's base and scaling. Each is divided by its entry in the tensor
/// `divisors`, unless that name is empty.
Vector load_frequencies(const Loader& loader, size_t pairs, std::string_view divisors = {});

/// The rotation that the file states for heads of this size, with its scaling and YaRN's magnitude.
Rotation load_rotation(const Loader& loader, size_t head_size, bool adjacent);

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

/// The axes take turns, as in Qwen3-VL, for as long as the pairs last. Pairs that are left over follow the first axis.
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
                       (Axes::interleaved ||
                        std::accumulate(sections.begin(), sections.end(), size_t{0}) == rotation_.frequencies.size()),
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

#ifndef TFX_COMPILED
#include "tfx/policy/position-inl.hpp"
#endif
