#pragma once

// The vision transformer of Qwen3.5. It takes its patches and their coordinates as `Siglip` does.

#include "tfx/modality/vision/siglip.hpp"

namespace tfx {

/// Rotary positions on a grid: half of a head's pairs turn by a patch's line, and half by its column, at the same
/// frequencies.
class AxialRope {
 public:
  AxialRope(const Loader& loader, size_t head_size) {
    loader.require(head_size % 4 == 0, "attention.head_count", "leave heads whose size is a multiple of 4");
    const Vector of_axis = load_frequencies(loader, head_size / 4);
    std::vector<float> frequencies(of_axis.begin(), of_axis.end());
    frequencies.insert(frequencies.end(), of_axis.begin(), of_axis.end());
    const auto pairs = static_cast<uint32_t>(of_axis.size());
    rotation_ = {
        .head_size = head_size, .frequencies = loader.keep(std::move(frequencies)), .sections = {pairs, pairs}};
  }

  void forward(Step& step, Rows x) const { step.ops().rotate(rotation_, step.segments(), x); }
  const Rotation& fused() const { return rotation_; }

 private:
  Rotation rotation_;
};

template <>
inline constexpr bool portable<AxialRope> = true;

/// The network that turns the patches of an image into rows, in Qwen's models.
using QwenTower =
    Family<"clip.vision", Block<LayerNorm, Attention<AxialRope, Bidirectional>, Mlp<GeluTanh>, Sequential>,
           Embed<PatchEmbedding>, InputPosition<GridPosition<AlignedCorners>>, Head<None>>;

}  // namespace tfx
