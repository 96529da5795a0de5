#pragma once

// Chooses the SIMD targets that kernels are compiled for. It must come before Highway's headers.

// Every target costs compile time, so only those that change the kernels are kept: on x86, SSE2, AVX2 and two of
// AVX-512. Arm has only the build's own, as `add_tables` picks its dot products. That is NEON, or SVE in a build that
// fixes the size of its vectors, because tiles are arrays of them.
#if defined(__aarch64__)
#if !defined(HWY_DISABLED_TARGETS) && \
    !(__ARM_FEATURE_SVE_BITS == 256 || (__ARM_FEATURE_SVE_BITS == 128 && defined(__ARM_FEATURE_SVE2)))
#define HWY_DISABLED_TARGETS HWY_ALL_SVE
#endif
#undef HWY_COMPILE_ONLY_STATIC
#define HWY_COMPILE_ONLY_STATIC 1
#elif !defined(HWY_DISABLED_TARGETS) && !defined(TFX_COMPILED)
// Header-only builds pay in every file, so they leave AVX-512 without VNNI to the AVX2 kernels.
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3 | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | HWY_AVX10_2)
#elif !defined(HWY_DISABLED_TARGETS)
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | HWY_AVX10_2)
#endif
