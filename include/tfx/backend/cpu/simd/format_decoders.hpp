// The SIMD decoders of the formats that have their own layout, and the little that they are written against.

#if defined(TFX_SIMD_FORMAT_DECODERS) == defined(HWY_TARGET_TOGGLE)
#ifdef TFX_SIMD_FORMAT_DECODERS
#undef TFX_SIMD_FORMAT_DECODERS
#else
#define TFX_SIMD_FORMAT_DECODERS
#endif

#include "tfx/backend/cpu/simd/vectors.hpp"
#include "tfx/core/formats/all_formats.hpp"

HWY_BEFORE_NAMESPACE();
namespace tfx::detail::HWY_NAMESPACE {

/// One block of a panel: the `Block::Fields` of as many rows as a vector has float lanes.
template <class Block>
struct PanelBlock {
  const std::byte* data;

  /// Loads word `i` of each row.
  HWY_INLINE Ints words(size_t i) const {
    return hn::BitCast(i32, hn::LoadU(u8, reinterpret_cast<const uint8_t*>(data) + 4 * i * lanes));
  }
  /// These give the address of field `i` of all rows, for `load_floats` or `load_widened`.
  HWY_INLINE const std::byte* halves(size_t i) const { return data + (Block::Fields::halves_at + 2 * i) * lanes; }
  HWY_INLINE const std::byte* bytes(size_t i) const { return data + (Block::Fields::bytes_at + i) * lanes; }
};

/// Computes `word >> shift & mask` in each lane, without sign extension.
HWY_INLINE Ints bits_of(Ints words, size_t shift, int32_t mask) {
  const auto moved =
      hn::ShiftRightSame(hn::BitCast(hn::RebindToUnsigned<decltype(i32)>(), words), static_cast<int>(shift));
  return hn::And(hn::BitCast(i32, moved), hn::Set(i32, mask));
}

/// The signed levels of a run of 32 columns. Lane r of vector q has those of row r, from column 4 q on.
using RunLevels = Sized<Octets>[8];

/// A format's decoder, which its header specialises. Each function takes a `PanelBlock`, and each lane is a row.
///
/// A format with `IntegerLevels` has these:
///
///     void levels(block, run, RunLevels& out)
///     Ints scales(block, group)                 only if a block has several groups
///     Floats d(block)
///
/// Any other has `Floats weights(block, column)`.
template <class Block>
struct Decoder {
  static_assert(sizeof(Block) == 0, "a format with its own layout must specialise Decoder under TFX_FORMAT_DECODERS");
};

}  // namespace tfx::detail::HWY_NAMESPACE

#define TFX_FORMAT_DECODERS
#include "tfx/core/formats/all_formats.hpp"  // NOLINT(readability-duplicate-include)
#undef TFX_FORMAT_DECODERS

HWY_AFTER_NAMESPACE();

#endif
