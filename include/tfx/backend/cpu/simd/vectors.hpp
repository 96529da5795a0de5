// The vector types of the current target. Like every header in this folder it is included once per target, so it has
// Highway's toggling guard.

#if defined(TFX_SIMD_VECTORS) == defined(HWY_TARGET_TOGGLE)
#ifdef TFX_SIMD_VECTORS
#undef TFX_SIMD_VECTORS
#else
#define TFX_SIMD_VECTORS
#endif

#include <hwy/highway.h>

#include <cstring>

#include "tfx/backend/cpu/kernels.hpp"

// Loops over the registers of a tile must vanish, or the tile lives in memory.
#define TFX_UNROLL _Pragma("GCC unroll 16")

HWY_BEFORE_NAMESPACE();
namespace tfx::detail::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

inline constexpr hn::ScalableTag<float> f32;
inline constexpr hn::ScalableTag<int32_t> i32;
inline constexpr hn::ScalableTag<int16_t> i16;
inline constexpr hn::ScalableTag<uint16_t> u16;
inline constexpr hn::ScalableTag<int8_t> i8;
inline constexpr hn::ScalableTag<uint8_t> u8;

using Floats = hn::Vec<decltype(f32)>;
using Ints = hn::Vec<decltype(i32)>;
using Shorts = hn::Vec<decltype(i16)>;
using Octets = hn::Vec<decltype(u8)>;

/// A vector as an array's element or a struct's member, which SVE's own types cannot be.
template <class V>
struct SizedOf : std::type_identity<V> {};
template <class V>
using Sized = typename SizedOf<V>::type;

#if HWY_TARGET_IS_SVE
#define TFX_GIVE_SIZE(V)                                                         \
  template <>                                                                    \
  struct SizedOf<V> {                                                            \
    using type __attribute__((arm_sve_vector_bits(__ARM_FEATURE_SVE_BITS))) = V; \
  }
TFX_GIVE_SIZE(svfloat32_t);
TFX_GIVE_SIZE(svint32_t);
TFX_GIVE_SIZE(svint16_t);
TFX_GIVE_SIZE(svuint16_t);
TFX_GIVE_SIZE(svuint8_t);
#undef TFX_GIVE_SIZE
#endif

inline constexpr size_t lanes = hn::MaxLanes(f32);

/// SSE2 is only the floor. Its emulated dot products make large tiles slow to compile, and no faster to run.
inline constexpr bool small_tiles = HWY_TARGET == HWY_SSE2;

/// Loads one `Stored` for each lane of `wide`, and widens it.
template <class Stored, class D>
HWY_INLINE hn::Vec<D> load_widened(D wide, const void* from) {
  return hn::PromoteTo(wide, hn::LoadU(hn::Rebind<Stored, D>(), static_cast<const Stored*>(from)));
}

template <class Stored>
HWY_INLINE Floats load_floats(const void* from) {
  if constexpr (std::is_same_v<Stored, Half>) {
    return load_widened<hwy::float16_t>(f32, from);
  } else if constexpr (std::is_same_v<Stored, BFloat>) {
    return load_widened<hwy::bfloat16_t>(f32, from);
  } else {
    return hn::LoadU(f32, static_cast<const float*>(from));
  }
}

/// Loads a whole vector, or the `count` floats that are left, followed by zeros.
HWY_INLINE Floats load_up_to(const float* from, size_t count) {
  return HWY_LIKELY(count >= lanes) ? hn::LoadU(f32, from) : hn::LoadN(f32, from, count);
}

HWY_INLINE void store_up_to(Floats value, float* to, size_t count) {
  if (HWY_LIKELY(count >= lanes)) {
    hn::StoreU(value, f32, to);
  } else {
    hn::StoreN(value, f32, to, count);
  }
}

/// Four bytes in every lane.
HWY_INLINE Ints broadcast_word(const void* from) {
  int32_t word = 0;
  hwy::CopyBytes<4>(static_cast<const uint8_t*>(from), &word);
  return hn::Set(i32, word);
}

/// Holds `value` in a register here. Otherwise GCC reassociates a tile's integer sums and spills the products.
template <class V>
HWY_INLINE void pin([[maybe_unused]] V& value) {
#if HWY_ARCH_X86 && HWY_COMPILER_GCC_ACTUAL
  asm("" : "+v"(value.raw));
#endif
}

/// Asks for the cache lines of `bytes` bytes. The address need not be valid.
template <size_t bytes>
HWY_INLINE void prefetch(const void* base, size_t offset) {
  TFX_UNROLL
  for (size_t line = 0; line < bytes; line += 64) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(base) + offset + line));
  }
}

/// The same for lines that are not needed for a while. They go to L2, so they do not wait for L1's few miss buffers.
template <size_t bytes>
HWY_INLINE void prefetch_far(const std::byte* first) {
  TFX_UNROLL
  for (size_t line = 0; line < bytes; line += 64) __builtin_prefetch(first + line, 0, 2);
}

}  // namespace tfx::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
