// For a source file that holds kernels of your own. It has the file compiled once for each of tfx's SIMD targets, by
// including it again, so it needs the file's name as an #include would give it:
//
//   #define TFX_SIMD_SOURCE "my/kernel.cpp"
//   #include <tfx/simd.hpp>
//
// It has no include guard, because each of those passes includes it anew.

#ifndef TFX_SIMD_SOURCE
#error "define TFX_SIMD_SOURCE as the name of this source file, before any #include"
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
