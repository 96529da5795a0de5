#pragma once

#include "tfx/policy/position.hpp"

namespace tfx {

/// Rotary positions for a model that mixes local and global attention. A global layer has the `Rope` that the file
/// states. A layer that meets the condition `Local` has no scaling, and takes `rope.freq_base_swa` and
/// `rope.dimension_count_swa` where the file has them.
template <class Pairing, class Local>
class LocalGlobalRope {
 public:
  LocalGlobalRope(const Loader& loader, size_t head_size)
      : rotation_(Local::matches(loader) ? load_local(loader, head_size)
                                         : load_rotation(loader, head_size, Pairing::adjacent)) {}

  void forward(Step& step, Rows x) const { step.ops().rotate(rotation_, step.segments(), x); }
  const Rotation& fused() const { return rotation_; }

 private:
  static Rotation load_local(const Loader& loader, size_t head_size) {
    constexpr std::string_view key = "rope.dimension_count_swa";
    const size_t rotated = loader.size(key, head_size / 2 * 2);
    loader.require(rotated % 2 == 0 && rotated <= head_size, key, "be even and at most the head size");
    const double base = loader.positive("rope.freq_base_swa", loader.positive("rope.freq_base", 10000));
    std::vector<float> frequencies(rotated / 2);
    for (size_t i = 0; i < frequencies.size(); ++i) {
      frequencies[i] = static_cast<float>(std::pow(base, -2 * static_cast<double>(i) / static_cast<double>(rotated)));
    }
    return {.head_size = head_size, .adjacent = Pairing::adjacent, .frequencies = loader.keep(std::move(frequencies))};
  }

  Rotation rotation_;
};

template <class Pairing, class Local>
inline constexpr bool portable<LocalGlobalRope<Pairing, Local>> = true;

}  // namespace tfx
