#pragma once

// Compiles `simd/` once for each target, and picks among them at run time.

#include <boost/mp11/list.hpp>
#include <cstring>
#include <map>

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
  using AddTables = void (*)(std::vector<const Kernels*>&);
  std::map<int64_t, AddTables> compiled;  // Highway numbers its targets best first, and may list the fallback twice.
#define TFX_ADD_TARGET(target, name) compiled.emplace(target, name::add_tables);
  HWY_VISIT_TARGETS(TFX_ADD_TARGET)
#undef TFX_ADD_TARGET

  const int64_t runnable = HWY_SUPPORTED_TARGETS;
  std::vector<const Kernels*> supported;
  for (const auto& [target, add_tables] : compiled) {
    if ((target & runnable) != 0 || target == HWY_STATIC_TARGET) add_tables(supported);
  }
  return supported;
}

}  // namespace tfx::detail
