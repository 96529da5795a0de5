// Loops that do only what bounds decoding, or only what bounds prefill, to measure a machine by.

#if defined(TFX_SIMD_CEILINGS) == defined(HWY_TARGET_TOGGLE)
#ifdef TFX_SIMD_CEILINGS
#undef TFX_SIMD_CEILINGS
#else
#define TFX_SIMD_CEILINGS
#endif

#include "tfx/backend/cpu/simd/dots.hpp"

HWY_BEFORE_NAMESPACE();
namespace tfx::detail::HWY_NAMESPACE {

/// Makes the compiler forget what it knows of `value`, so that the work before and after has to be done.
template <class V>
HWY_INLINE void obscure(V& value) {
#if HWY_ARCH_X86
  asm volatile("" : "+v"(value.raw));
#elif HWY_TARGET_IS_SVE
  asm volatile("" : "+w"(value));
#else
  asm volatile("" : "+w"(value.raw));
#endif
}

inline void read_only(std::span<const std::byte> bytes, size_t streams) {
  constexpr size_t line = 64;
  // Streams a whole number of pages apart would share their cache sets.
  const size_t length = ((bytes.size() / streams / line - 1) | 1) * line;
  Octets sum = hn::Zero(u8);
  for (size_t offset = 0; offset < length; offset += line) {
    for (size_t s = 0; s < streams; ++s) {
      const std::byte* at = &bytes[s * length + offset];
      prefetch<line>(at, 1024);
      TFX_UNROLL
      for (size_t i = 0; i < line; i += 4 * lanes) {
        sum = hn::Xor(sum, hn::LoadU(u8, reinterpret_cast<const uint8_t*>(at + i)));
      }
    }
  }
  obscure(sum);
}

template <class Dot>
size_t multiply_only(size_t rounds) {
  constexpr size_t sums = 6, chain = 8;
  const hn::DFromV<typename Dot::Partial> partial_tag;
  Octets weights = hn::Set(u8, 7);
  constexpr std::array<int8_t, 16> levels{1, 2, 3, 4};
  const auto inputs = Dot::inputs(levels.data(), 0);
  const Ints scale = hn::Set(i32, 0x01020304);
  Sized<Ints> whole[sums];
  TFX_UNROLL
  for (auto& sum : whole) sum = hn::Zero(i32);
  for (size_t round = 0; round < rounds; ++round) {
    TFX_UNROLL
    for (auto& sum : whole) {
      typename Dot::Partial partial = hn::Zero(partial_tag);
      TFX_UNROLL
      for (size_t step = 0; step < chain; ++step) {
        obscure(weights);
        partial = Dot::template add<false>(partial, weights, inputs);
        obscure(partial);
      }
      sum = hn::Add(sum, Dot::widen(partial, scale));
      obscure(sum);
    }
  }
  return rounds * sums * chain * 4 * lanes;
}

}  // namespace tfx::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
