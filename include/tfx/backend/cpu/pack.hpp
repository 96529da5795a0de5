#pragma once

#include "tfx/backend/cpu/kernels.hpp"
#include "tfx/core/arena.hpp"

namespace tfx::detail {

size_t strip_bytes(const Kernels& kernels, Format format, size_t columns);

/// Writes strip `strip` of `source` to `out` in `format`, converting if that is not the source's own.
void pack_strip(const Kernels& kernels, const Tensor& source, Format format, size_t strip, std::byte* out,
                Arena& scratch);

inline size_t strip_count(const Kernels& kernels, size_t rows) { return ceil_div(rows, kernels.strip_rows()); }

}  // namespace tfx::detail

#ifndef TFX_COMPILED
#include "tfx/backend/cpu/pack-inl.hpp"
#endif
