#pragma once

// Compiles `simd/` once for each target, and picks among them at run time.

#include <boost/mp11/list.hpp>
#include <cstring>

#include "tfx/backend/cpu/kernels.hpp"
#include "tfx/backend/cpu/panel_layout.hpp"
#include "tfx/backend/cpu/targets.hpp"
#include "tfx/core/formats/all_formats.hpp"

// GCC 12 warns about the deliberately undefined vectors in its own AVX-512 headers.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tfx/backend/cpu/simd/table.hpp"
#include <hwy/foreach_target.h>
#include "tfx/backend/cpu/simd/table.hpp"
#include <hwy/targets.h>
// clang-format on

#pragma GCC diagnostic pop

namespace tfx::detail {

TFX_INLINE std::vector<const Kernels*> offered_kernels() {
  // Highway numbers its targets best first.
  std::vector<std::pair<int64_t, const Kernels*>> compiled;
#define TFX_ADD_TARGET(target, name) compiled.emplace_back(target, &name::kernels);
  HWY_VISIT_TARGETS(TFX_ADD_TARGET)
#undef TFX_ADD_TARGET
  std::ranges::sort(compiled);
  compiled.erase(std::ranges::unique(compiled).begin(), compiled.end());  // The fallback may be listed twice.

  const int64_t runnable = HWY_SUPPORTED_TARGETS;
  std::vector<const Kernels*> supported;
  for (const auto& [target, kernels] : compiled) {
    if ((target & runnable) != 0 || target == HWY_STATIC_TARGET) supported.push_back(kernels);
  }
#if HWY_ARCH_X86_64 && (HWY_TARGETS & HWY_AVX3_DL)
  if (std::ranges::count(supported, &N_AVX3_DL::kernels) != 0 && amx_is_offered()) {
    supported.insert(supported.begin(), &N_AVX3_DL::dense::amx_kernels<Amx, N_AVX3_DL::plain_kernels>());
  }
#endif
  return supported;
}

}  // namespace tfx::detail
