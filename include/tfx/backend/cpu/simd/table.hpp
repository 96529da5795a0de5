// Gathers one target's kernels.

#if defined(TFX_SIMD_TABLE) == defined(HWY_TARGET_TOGGLE)
#ifdef TFX_SIMD_TABLE
#undef TFX_SIMD_TABLE
#else
#define TFX_SIMD_TABLE
#endif

#include "tfx/backend/cpu/extensions.hpp"
#include "tfx/backend/cpu/simd/attention.hpp"
#include "tfx/backend/cpu/simd/ceilings.hpp"
#include "tfx/backend/cpu/simd/product.hpp"
#include "tfx/backend/cpu/simd/recurrence.hpp"
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
#include "tfx/backend/cpu/simd/rounded_attention.hpp"
#endif
#if HWY_ARCH_X86_64 && HWY_TARGET == HWY_AVX3_DL
#include "tfx/backend/cpu/simd/dense/tables.hpp"
#elif HWY_ARCH_ARM_A64 && HWY_TARGET_IS_NEON
#include "tfx/backend/cpu/simd/i8mm_tile.hpp"
#endif

namespace tfx::detail::HWY_NAMESPACE {

inline const Kernels& plain_kernels();

inline constexpr Kernels kernels{
    .target = HWY_TARGET_IS_NEON ? "NEON" : std::string_view(HWY_STR(HWY_NAMESPACE)).substr(2),  // "N_AVX2"
    .target_number = HWY_TARGET,
    .lanes = lanes,
    .products = products_with<BaseDot>,
    .scale = scale,
    .add_scaled = add_scaled,
    .multiply = multiply,
    .add_product = add_product,
    .activate = activate,
    .gate = gate,
    .normalize = normalize,
    .rotate = rotate,
    .to_half = to_half,
    .to_levels = to_levels,
    .attend = attend,
    .score_keys = score_keys,
    .read_only = read_only,
    .multiply_only = multiply_only<BaseDot>,
#if HWY_ARCH_X86_64 && HWY_TARGET == HWY_AVX3_DL
    .fast = with_rounded_attention<dense::fast_kernels<plain_kernels>>,
#elif HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
    .fast = with_rounded_attention<plain_kernels>,
#endif
};

inline const Kernels& plain_kernels() { return kernels; }

/// Returns the target's kernels with another integer dot product.
template <class Dot, template <class> class GemmTile = std::type_identity>
constexpr Kernels kernels_with(std::string_view name) {
  Kernels table = kernels;
  table.target = name;
  table.products = products_with<Dot, GemmTile>;
  table.multiply_only = multiply_only<Dot>;
  return table;
}

// A header-only build would pay for these in every file.
#if (HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3) && defined(TFX_COMPILED)
inline const Kernels& vnni_kernels() {
  static constexpr Kernels table = [] {
    Kernels vnni = kernels_with<VnniDot>(HWY_TARGET == HWY_AVX2 ? "AVX2_VNNI" : "AVX3_VNNI");
    vnni.fast = with_rounded_attention<vnni_kernels>;
    return vnni;
  }();
  return table;
}
#endif

/// Appends the target's tables that this CPU runs, best first. The caller has checked that it runs the target.
inline void add_tables(std::vector<const Kernels*>& tables) {
#if HWY_ARCH_X86_64 && HWY_TARGET == HWY_AVX3_DL
  if (amx_is_offered()) tables.push_back(&dense::amx_kernels<Amx, plain_kernels>());
#elif (HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3) && defined(TFX_COMPILED)
  if (HWY_TARGET == HWY_AVX2 ? has_avx_vnni() : has_avx512_vnni()) tables.push_back(&vnni_kernels());
#elif HWY_ARCH_ARM_A64 && HWY_TARGET_IS_NEON && defined(__linux__)
  static constexpr Kernels i8mm = kernels_with<SignedDot, WithI8mm>("NEON_I8MM");
  static constexpr Kernels dotprod = kernels_with<SignedDot>("NEON_DOT");
  if (has_i8mm()) tables.push_back(&i8mm);
  if (has_dotprod() && !std::is_same_v<BaseDot, SignedDot>) tables.push_back(&dotprod);
#endif
  tables.push_back(&kernels);
}

}  // namespace tfx::detail::HWY_NAMESPACE

#endif
