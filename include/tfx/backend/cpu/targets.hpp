#pragma once

// Chooses the SIMD targets that kernels are compiled for. It must come before Highway's headers.

// Every target costs compile time, so only those that change the kernels are kept: SSE2, AVX2, AVX-512 without and with
// VNNI, and NEON. Tiles are arrays of vectors, so SVE needs a build that fixes their size, and is then its only target.
#if defined(__ARM_FEATURE_SVE_BITS) && \
    (__ARM_FEATURE_SVE_BITS == 256 || (__ARM_FEATURE_SVE_BITS == 128 && defined(__ARM_FEATURE_SVE2)))
#undef HWY_COMPILE_ONLY_STATIC
#define HWY_COMPILE_ONLY_STATIC 1
#elif !defined(HWY_DISABLED_TARGETS) && !defined(TFX_COMPILED)
// Header-only builds pay in every file, so they leave AVX-512 without VNNI to the AVX2 kernels.
#define HWY_DISABLED_TARGETS \
  (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3 | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | HWY_AVX10_2 | HWY_ALL_SVE)
#elif !defined(HWY_DISABLED_TARGETS)
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | HWY_AVX10_2 | HWY_ALL_SVE)
#endif
