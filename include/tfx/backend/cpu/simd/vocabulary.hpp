// The names that kernels are written with, built-in and users' alike.

#if defined(TFX_SIMD_VOCABULARY) == defined(HWY_TARGET_TOGGLE)
#ifdef TFX_SIMD_VOCABULARY
#undef TFX_SIMD_VOCABULARY
#else
#define TFX_SIMD_VOCABULARY
#endif

#include "tfx/backend/cpu/export.hpp"
#include "tfx/backend/cpu/simd/vectors.hpp"

namespace tfx::simd::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using detail::HWY_NAMESPACE::f32;
using detail::HWY_NAMESPACE::Floats;
using detail::HWY_NAMESPACE::lanes;
using detail::HWY_NAMESPACE::load_up_to;
using detail::HWY_NAMESPACE::Sized;
using detail::HWY_NAMESPACE::store_up_to;

}  // namespace tfx::simd::HWY_NAMESPACE

#endif
