#pragma once

#include "tfx/modality/options.hpp"
#include "tfx/runtime/engine/engine.hpp"
#include "tfx/runtime/load.hpp"

namespace tfx::detail {

/// A model that runs beside a language model, with the threads and the observer that its `ModalityOptions` gave it.
struct SideModel {
  /// `simd` is the target for options that name none.
  template <class F>
  static SideModel build(Checkpoint view, const ModalityOptions& options, std::string simd = {}) {
    // Most of these networks state no context, as their inputs have limits of their own.
    Default<"context_length", INT32_MAX>::prepare(view);
    auto pool = options.pool ? options.pool : std::make_shared<ThreadPool>();
    if (!options.simd.empty()) simd = options.simd;
    const LoadOptions loading{.quantize = options.quantize,
                              .threads = pool->size(),
                              .simd = std::move(simd),
                              .placement = options.placement,
                              .fast_math = options.fast_math};
    return {build_model<F>(std::move(view), loading), std::move(pool), options.observer};
  }

  Engine make_engine() const { return Engine(model, pool); }

  Model model;
  std::shared_ptr<ThreadPool> pool;
  const Observer* observer;
};

/// The values of rows that have no gaps.
inline std::vector<float> values_of(Rows rows) { return {rows.data, rows.data + rows.count * rows.width}; }

}  // namespace tfx::detail
