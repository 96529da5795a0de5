// For a source file that holds kernels of your own. It has the file compiled once for each SIMD target, by
// including it again, so it needs the file's name as an #include would give it:
//
//   #define TFX_SIMD_SOURCE "my/kernel.cpp"
//   #include <tfx/simd.hpp>
//
// It has no include guard, because each of those passes includes it anew.

#ifndef TFX_SIMD_SOURCE
#error "define TFX_SIMD_SOURCE as the name of this source file, before any #include"
#endif

// Every target costs seconds of compile time, and AVX-512 with VNNI differs from AVX-512 only for kernels on bytes. A
// file that wants another set defines this macro itself.
#if !defined(HWY_DISABLED_TARGETS) && defined(__x86_64__)
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | HWY_AVX10_2)
#endif
#include "tfx/backend/cpu/targets.hpp"

// GCC 12 warns about the deliberately undefined vectors in its own AVX-512 headers.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE TFX_SIMD_SOURCE
#include <hwy/foreach_target.h>
#include "tfx/backend/cpu/simd/vocabulary.hpp"
// clang-format on

#pragma GCC diagnostic pop
