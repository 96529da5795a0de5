// The integer dot product, three ways: no one instruction is fast on every target.
//
// Each multiplies a vector of weight bytes, four per lane, by one broadcast quad of inputs in [-127, 127], and adds the
// result to a partial sum. `widen` makes that one int32 per lane, times an integer scale that `spread` has laid out.

#if defined(TFX_SIMD_DOTS) == defined(HWY_TARGET_TOGGLE)
#ifdef TFX_SIMD_DOTS
#undef TFX_SIMD_DOTS
#else
#define TFX_SIMD_DOTS
#endif

#include "tfx/backend/cpu/simd/vectors.hpp"

HWY_BEFORE_NAMESPACE();
namespace tfx::detail::HWY_NAMESPACE {

/// The dot product of AVX2, and of AVX-512 without VNNI. It takes unsigned weights, and sums two products per int16.
/// Summing several of those before widening nearly halves the multiplications.
struct PairDot {
  using Partial = Shorts;
  static constexpr bool takes_unsigned_bytes = false;  // Two products of 255 * 127 would saturate.

  /// Returns how many quads a partial sum holds, for weights up to this magnitude.
  static constexpr size_t chain(int magnitude) {
    return std::bit_floor(static_cast<size_t>(32767 / (2 * 127 * magnitude)));
  }

  template <bool is_signed>
  static HWY_INLINE Partial add(Partial sum, Octets weights, Ints quad) {
    const auto inputs = hn::BitCast(i8, quad);
    if constexpr (is_signed) {  // Moves the weights' signs to the inputs.
      const auto levels = hn::BitCast(i8, weights);
      return hn::Add(sum, hn::SatWidenMulPairwiseAdd(i16, hn::BitCast(u8, hn::Abs(levels)),
                                                     hn::IfNegativeThenNegOrUndefIfZero(levels, inputs)));
    } else {
      return hn::Add(sum, hn::SatWidenMulPairwiseAdd(i16, weights, inputs));
    }
  }

  static HWY_INLINE Ints spread(Ints scale) { return hn::BitCast(i32, hn::DupEven(hn::BitCast(i16, scale))); }
  static HWY_INLINE Ints widen(Partial sum, Ints scale) {
    return hn::WidenMulPairwiseAdd(i32, sum, hn::BitCast(i16, scale));
  }
  static HWY_INLINE Ints widen(Partial sum) { return hn::WidenMulPairwiseAdd(i32, sum, hn::Set(i16, 1)); }

  /// Moves each input to the half of a word whose partial sum it joins.
  static HWY_INLINE Ints place(Ints inputs) { return hn::Shl(inputs, hn::Dup128VecFromValues(i32, 0, 0, 16, 16)); }
  /// A partial sum of `factor` times a total of placed inputs. The total may be anything if an input was not a number.
  static int32_t partial_word(int32_t placed_total, int factor) {
    const auto low = static_cast<int16_t>(placed_total);
    const auto high = static_cast<int>((int64_t{placed_total} - low) >> 16);
    return static_cast<int32_t>(static_cast<uint16_t>(low * factor) | (static_cast<uint32_t>(high * factor) << 16));
  }
};

/// The dot product that sums four products straight into an int32. It takes unsigned weights with VNNI, and signed ones
/// on Arm.
template <bool unsigned_weights>
struct QuadDot {
  using Partial = Ints;
  static constexpr bool takes_unsigned_bytes = unsigned_weights;

  static constexpr size_t chain(int /*magnitude*/) { return 8; }

  template <bool is_signed>
  static HWY_INLINE Partial add(Partial sum, Octets weights, Ints quad) {
    if constexpr (unsigned_weights) {
      return hn::SumOfMulQuadAccumulate(i32, weights, hn::BitCast(i8, quad), sum);
    } else {
      return hn::SumOfMulQuadAccumulate(i32, hn::BitCast(i8, weights), hn::BitCast(i8, quad), sum);
    }
  }

  static HWY_INLINE Ints spread(Ints scale) { return scale; }
  static HWY_INLINE Ints widen(Partial sum, Ints scale) { return hn::Mul(sum, scale); }
  static HWY_INLINE Ints widen(Partial sum) { return sum; }

  static HWY_INLINE Ints place(Ints inputs) { return inputs; }
  static int32_t partial_word(int32_t placed_total, int factor) {
    return static_cast<int32_t>(int64_t{placed_total} * factor);
  }
};

// SSE2 has none of these instructions. It takes the VNNI path, which every x86 machine can therefore test.
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_SSE4 || HWY_TARGET == HWY_SSSE3
using Dot = PairDot;
#else
using Dot = QuadDot<HWY_ARCH_X86 != 0>;
#endif

}  // namespace tfx::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
