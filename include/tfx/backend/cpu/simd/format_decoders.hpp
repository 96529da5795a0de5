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
  HWY_INLINE Ints words(size_t i) const { return hn::BitCast(i32, hn::LoadU(u8, word_bytes(i))); }
  HWY_INLINE const uint8_t* word_bytes(size_t i) const {
    return reinterpret_cast<const uint8_t*>(data) + 4 * i * lanes;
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

/// Makes each 16 bits of byte `which` of those of `low`, and above it the same byte of `high`.
template <size_t which>
HWY_INLINE Ints pair_bytes(Ints low, Ints high) {
  return hn::BitwiseIfThenElse(hn::Set(i32, 0x00FF00FF), which == 0 ? low : hn::ShiftRight<8>(low),
                               which == 0 ? hn::ShiftLeft<8>(high) : high);
}

/// A table of 16 levels, each plus `bias`.
template <const std::array<int8_t, 16>& levels, int bias>
alignas(16) inline constexpr Bytes<16> biased = [] {
  Bytes<16> bytes{};
  for (size_t i = 0; i < bytes.size(); ++i) bytes[i] = static_cast<uint8_t>(levels[i] + bias);
  return bytes;
}();

/// Looks the low nibble of each byte up in an aligned table.
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3_DL
HWY_INLINE Octets look_up_nibbles(const Bytes<16>& table, Octets bytes) {
  // The high nibble only picks one of four copies, so it needs no mask.
  return hn::TableLookupLanes(hn::LoadDup128(u8, table.data()), hn::Indices512<uint8_t>{bytes.raw});
}
#elif HWY_TARGET == HWY_SSE2
HWY_NOINLINE inline Octets look_up_nibbles(const Bytes<16>& table, Octets bytes) {
  // SSE2 has no such instruction, and its emulation is slow to compile in every decoder.
  Bytes<16> each;
  hn::StoreU(bytes, u8, each.data());
  for (uint8_t& byte : each) byte = table[byte & 15];
  return hn::LoadU(u8, each.data());
}
#else
HWY_INLINE Octets look_up_nibbles(const Bytes<16>& table, Octets bytes) {
  return hn::TableLookupBytes(hn::LoadDup128(u8, table.data()), hn::And(bytes, hn::Set(u8, 15)));
}
#endif

/// The levels of a run of 32 columns. Lane r of vector q has those of row r, from column 4 q on.
using RunLevels = Sized<Octets>[8];

/// A format's decoder, which its header specialises. Each function takes a `PanelBlock`, and each lane is a row.
///
/// A format with `IntegerLevels` has these:
///
///     void levels<bias>(block, run, RunLevels& out)    each level plus `bias`, which is the format's or 0
///     Ints or Floats scales(block, group)              only if groups have scales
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
