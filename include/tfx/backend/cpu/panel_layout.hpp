#pragma once

#include "tfx/core/formats/own_layout.hpp"

namespace tfx::detail {

/// The places where a panel keeps the parts of one coded block. Offsets are bytes per row: multiply them by the panel's
/// rows.
///
/// Codes go in runs of 32, as 8 quads. A vector holds one quad from each row, so that a lane's dot product with a
/// broadcast quad of inputs belongs to one output. Codes narrower than a byte share it with those of the next quads,
/// and 3, 5 and 6 bits are split into a low and a high plane. A run therefore takes `bits` vectors.
struct PanelLayout {
  static constexpr size_t run = 32, run_quads = 8;

  constexpr explicit PanelLayout(const Coding& coding)
      : nibble_scales(coding.groups() > 1 && coding.minima && coding.scale_limit <= 15),
        low_bits(std::bit_floor(coding.bits)),
        high_bits(coding.bits - low_bits),
        run_bytes(4 * coding.bits),
        codes(coding.groups() > 1 ? coding.groups() : 0),
        minima(codes + coding.block / run * run_bytes),
        d(minima + (coding.groups() > 1 && coding.minima && !nibble_scales ? coding.groups() : 0)),
        dmin(d + 2),
        bytes(dmin + (coding.minima ? 2 : 0)) {}

  bool nibble_scales;  ///< Each minimum is the high nibble of its scale's byte, and there are no `minima`.
  size_t low_bits, high_bits, run_bytes;
  // In the order in which kernels read them, which is what lets a prefetch at a fixed distance cover them all.
  static constexpr size_t scales = 0;  ///< int8 [group][row]
  size_t codes;
  size_t minima;  ///< uint8 [group / 2][row][2]
  size_t d, dmin;
  size_t bytes;
};

/// The bytes that a block takes in each row of a panel. Float formats are stored [column][row].
template <class Block>
inline constexpr size_t packed_block_bytes = sizeof(Block);
template <CodedBlock Block>
inline constexpr size_t packed_block_bytes<Block> = PanelLayout(Block::coding).bytes;
template <OwnLayoutBlock Block>
inline constexpr size_t packed_block_bytes<Block> = Block::Fields::size;

/// Some bytes of each row of a block, whose rows take turns every `width` bytes.
struct FieldRun {
  size_t bytes = 0, width = 1;
};

/// All of a packed block, in order.
template <class Block>
inline constexpr std::array<FieldRun, 3> field_runs{{{sizeof(Block), sizeof(Block)}}};
template <CodedBlock Block>
inline constexpr std::array<FieldRun, 3> field_runs<Block> = [] {
  constexpr PanelLayout layout(Block::coding);
  return std::array<FieldRun, 3>{
      {{layout.codes, 1}, {layout.minima - layout.codes, 4}, {layout.bytes - layout.minima, 2}}};
}();
template <OwnLayoutBlock Block>
inline constexpr std::array<FieldRun, 3> field_runs<Block>{{{Block::Fields::halves_at, 4},
                                                            {Block::Fields::bytes_at - Block::Fields::halves_at, 2},
                                                            {Block::Fields::size - Block::Fields::bytes_at, 1}}};

}  // namespace tfx::detail
