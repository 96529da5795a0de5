#pragma once

// What a format needs if no `Coding` describes it, as with codebooks of vectors and small floats. Such a format chooses
// its own layout in memory, and decodes it in SIMD. docs/formats.md shows how to write one.

#include "tfx/core/formats/blocks.hpp"

namespace tfx::detail {

/// One block of one row, in the form that a format's SIMD decoder wants. A panel interleaves its rows field by field,
/// so one load brings the same field of every row, each in its own lane.
template <size_t word_count, size_t half_count, size_t byte_count>
struct LaneFields {
  /// Offsets and the size, in bytes for each row of a panel.
  static constexpr size_t halves_at = 4 * word_count, bytes_at = halves_at + 2 * half_count;
  static constexpr size_t size = bytes_at + byte_count;

  std::array<uint32_t, word_count> words;
  std::array<uint16_t, half_count> halves;
  std::array<uint8_t, byte_count> bytes;
};

/// The bounds of a format whose weight i, in group g, is `d * scale[g] * level[i]` with integer scales and levels.
/// They decide which dot product a target uses, and how many products it may sum before it widens them.
struct IntegerLevels {
  size_t group;         ///< The weights that share a scale: 16 or 32.
  int lowest, highest;  ///< The range of a level, within [-127, 127].
  int scale_limit;      ///< The largest magnitude of a scale.
};

/// A format with its own layout. `Block` has the stored fields, and holds `Block::weights` weights.
template <class Block>
concept OwnLayoutBlock = requires(const Block block, float* out) {
  { block.repack() } -> std::same_as<typename Block::Fields>;
  Block::dequantize(block.repack(), out);
};

/// A format with its own layout whose products run in integers. The products of the others run in floats.
template <class Block>
concept OwnIntegerBlock = OwnLayoutBlock<Block> && requires { Block::levels; };

template <OwnLayoutBlock Block>
inline constexpr size_t block_weights<Block> = Block::weights;

}  // namespace tfx::detail
