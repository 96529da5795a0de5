// The integer dot products that Highway offers: no one instruction is fast on every target.
//
// Each multiplies a vector of weight bytes, four per lane, by one quad of inputs in [-127, 127], and adds the result to
// a partial sum. `widen` makes that one int32 per lane, times an integer scale that `spread` has laid out.

#if defined(TFX_SIMD_DOTS) == defined(HWY_TARGET_TOGGLE)
#ifdef TFX_SIMD_DOTS
#undef TFX_SIMD_DOTS
#else
#define TFX_SIMD_DOTS
#endif

#include "tfx/backend/cpu/simd/vectors.hpp"

HWY_BEFORE_NAMESPACE();
namespace tfx::detail::HWY_NAMESPACE {

/// The base of a dot product that takes its quad of inputs in every lane.
struct BroadcastInputs {
  static HWY_INLINE Ints inputs(const int8_t* run, size_t quad) { return broadcast_word(run + 4 * quad); }
};

/// The dot product of AVX2, and of AVX-512 without VNNI. It takes unsigned weights, and sums two products per int16.
/// Summing several of those before widening nearly halves the multiplications.
struct PairDot : BroadcastInputs {
  using Partial = Shorts;
  static constexpr bool takes_unsigned_bytes = false;  // Two products of 255 * 127 would saturate.

  /// Returns how many quads a partial sum holds, for weights up to this magnitude.
  static constexpr size_t chain(int magnitude) {
    return std::bit_floor(static_cast<size_t>(32767 / (2 * 127 * magnitude)));
  }

  template <bool is_signed>
  static HWY_INLINE Partial add(Partial sum, Octets weights, Ints quad) {
    const auto x = hn::BitCast(i8, quad);
    if constexpr (is_signed) {  // Moves the weights' signs to the inputs.
      const auto levels = hn::BitCast(i8, weights);
      return hn::Add(sum, hn::SatWidenMulPairwiseAdd(i16, hn::BitCast(u8, hn::Abs(levels)),
                                                     hn::IfNegativeThenNegOrUndefIfZero(levels, x)));
    } else {
      return hn::Add(sum, hn::SatWidenMulPairwiseAdd(i16, weights, x));
    }
  }

  static HWY_INLINE Ints spread(Ints scale) { return hn::BitCast(i32, hn::DupEven(hn::BitCast(i16, scale))); }
  static HWY_INLINE Ints widen(Partial sum, Ints scale) {
    return hn::WidenMulPairwiseAdd(i32, sum, hn::BitCast(i16, scale));
  }
  static HWY_INLINE Ints widen(Partial sum) { return hn::WidenMulPairwiseAdd(i32, sum, hn::Set(i16, 1)); }

  /// Moves each input to the half of a word whose partial sum it joins.
  static HWY_INLINE Ints place(Ints levels) { return hn::Shl(levels, hn::Dup128VecFromValues(i32, 0, 0, 16, 16)); }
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
struct QuadDot : BroadcastInputs {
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

  static HWY_INLINE Ints place(Ints levels) { return levels; }
  static int32_t partial_word(int32_t placed_total, int factor) {
    return static_cast<int32_t>(int64_t{placed_total} * factor);
  }
};

#if HWY_ARCH_X86 && (HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3)
/// VNNI's dot product, for CPUs that have it without being a better target of Highway's: AVX-VNNI beside AVX2, and
/// AVX-512 without VBMI2. The assembler takes the instruction although the target lacks it.
struct VnniDot : QuadDot<true> {
  template <bool is_signed>
  static HWY_INLINE Partial add(Partial sum, Octets weights, Ints quad) {
#if HWY_TARGET == HWY_AVX2
    asm("%{vex%} vpdpbusd {%2, %1, %0|%0, %1, %2}" : "+x"(sum.raw) : "x"(weights.raw), "x"(quad.raw));
#else
    asm("vpdpbusd {%2, %1, %0|%0, %1, %2}" : "+v"(sum.raw) : "v"(weights.raw), "v"(quad.raw));
#endif
    return sum;
  }
};
#endif

#if HWY_ARCH_ARM_A64 && HWY_TARGET_IS_NEON
// Adds an instruction on the registers %0, %1 and %2 by its encoding. An assembler refuses the name of one that the
// build's architecture lacks, and a directive that changed the architecture would hold for the user's code too.
#ifndef TFX_ARM_INSTRUCTION
#define TFX_ARM_INSTRUCTION(opcode)                                                                \
  ".ifndef .Ltfx_v0\n"                                                                             \
  ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n" \
  ".set .Ltfx_v\\n, \\n\n.endr\n.endif\n"                                                          \
  ".inst " opcode " | .Ltfx_%0 | (.Ltfx_%1 << 5) | (.Ltfx_%2 << 16)"
#endif

/// The `sdot` of Arm's dotprod extension. It picks its quad from a vector of four, which saves three loads in four.
struct SignedDot : QuadDot<false> {
  struct Quad {
    hn::Vec<decltype(i8)> four;
    size_t lane;
  };

  static HWY_INLINE Quad inputs(const int8_t* run, size_t quad) {
    return {hn::LoadU(i8, run + quad / 4 * 16), quad % 4};
  }

  template <bool is_signed>
  static HWY_INLINE Partial add(Partial sum, Octets weights, Quad quad) {
    if (quad.lane == 0) return add_lane<0>(sum, weights, quad);
    if (quad.lane == 1) return add_lane<1>(sum, weights, quad);
    return quad.lane == 2 ? add_lane<2>(sum, weights, quad) : add_lane<3>(sum, weights, quad);
  }

 private:
  template <int lane>
  static HWY_INLINE Partial add_lane(Partial sum, Octets weights, Quad quad) {
#ifdef __ARM_FEATURE_DOTPROD
    sum.raw = vdotq_laneq_s32(sum.raw, hn::BitCast(i8, weights).raw, quad.four.raw, lane);
#else
    asm(TFX_ARM_INSTRUCTION("0x4F80E000 | (%c3 << 21) | (%c4 << 11)")
        : "+w"(sum.raw)
        : "w"(weights.raw), "w"(quad.four.raw), "i"(lane % 2), "i"(lane / 2));
#endif
    return sum;
  }
};
#endif

/// The dot product that every CPU of this target has. SSE2 has none of these instructions. It takes the VNNI path,
/// which every x86 machine can therefore test.
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_SSE4 || HWY_TARGET == HWY_SSSE3
using BaseDot = PairDot;
#elif HWY_ARCH_ARM_A64 && HWY_TARGET_IS_NEON && defined(__ARM_FEATURE_DOTPROD)
using BaseDot = SignedDot;
#else
using BaseDot = QuadDot<HWY_ARCH_X86 != 0>;
#endif

}  // namespace tfx::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
