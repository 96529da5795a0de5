// Gathers one target's kernels.

#if defined(TFX_SIMD_TABLE) == defined(HWY_TARGET_TOGGLE)
#ifdef TFX_SIMD_TABLE
#undef TFX_SIMD_TABLE
#else
#define TFX_SIMD_TABLE
#endif

#include "tfx/backend/cpu/simd/attention.hpp"
#include "tfx/backend/cpu/simd/ceilings.hpp"
#include "tfx/backend/cpu/simd/product.hpp"
#include "tfx/backend/cpu/simd/recurrence.hpp"
#if HWY_ARCH_X86_64 && HWY_TARGET == HWY_AVX3_DL
#include "tfx/backend/cpu/simd/dense/tables.hpp"
#endif

namespace tfx::detail::HWY_NAMESPACE {

inline constexpr auto products = product_kernels(AllBlocks{});

inline const Kernels& plain_kernels();

inline constexpr Kernels kernels{
    .target = std::string_view(HWY_STR(HWY_NAMESPACE)).substr(2),  // "N_AVX2"
    .target_number = HWY_TARGET,
    .lanes = lanes,
    .products = products,
    .scale = scale,
    .add_scaled = add_scaled,
    .multiply = multiply,
    .add_product = add_product,
    .activate = activate,
    .gate = gate,
    .normalize = normalize,
    .rotate = rotate,
    .to_half = to_half,
    .attend = attend,
    .score_keys = score_keys,
    .read_only = read_only,
    .multiply_only = multiply_only,
#if HWY_ARCH_X86_64 && HWY_TARGET == HWY_AVX3_DL
    .fast = dense::fast_kernels<plain_kernels>,
#endif
};

inline const Kernels& plain_kernels() { return kernels; }

}  // namespace tfx::detail::HWY_NAMESPACE

#endif
