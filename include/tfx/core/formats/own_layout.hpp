#pragma once

// What a format needs if no `Coding` describes it, as with codebooks of vectors and small floats. Such a format chooses
// its own layout in memory, and decodes it in SIMD. docs/formats.md shows how to write one.

#include <cstring>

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

/// The bounds of a format whose weight i, in group g, is `d * scale[g] * level[i]` with integer levels.
/// They decide which dot product a target uses, and how many products it may sum before it widens them.
struct IntegerLevels {
  size_t group = 32;          ///< The weights that share a scale: 16 or 32.
  int lowest, highest;        ///< The range of a level, within [-127, 127].
  int scale_limit = 1;        ///< The largest magnitude of an integer scale. It is 1 if groups have none.
  bool float_scales = false;  ///< The scales are floats instead.
  int bias = -lowest;         ///< What makes levels unsigned. Formats that agree on it can share their multiply loops.
};

/// Reads four bytes as one word.
inline uint32_t word_at(const uint8_t* bytes) {
  uint32_t word = 0;
  std::memcpy(&word, bytes, sizeof word);
  return word;
}

/// Moves each of the four lowest bits to bit 0 of a byte of its own.
constexpr uint32_t spread_bits(uint32_t bits) { return (bits & 15) * 0x00204081 & 0x01010101; }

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
