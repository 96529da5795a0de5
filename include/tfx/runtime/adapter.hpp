#pragma once

#include <cmath>

#include "tfx/runtime/engine/downstream.hpp"
#include "tfx/runtime/model.hpp"

namespace tfx {

class Engine;
class Ops;

namespace detail {

struct StepFrame;

/// `Ops` with low-rank changes to their matrices. The indirection keeps them out of programs that load no adapter.
struct AdapterBase : NonCopyable {
  virtual std::unique_ptr<Ops> wrap(Ops& inner, StepFrame& frame, float scale) const = 0;

  uint64_t identity = 0;
  std::unique_ptr<Remote> remote;  ///< on rank 0 of a pipeline
};

struct ScaledAdapter {
  std::shared_ptr<const AdapterBase> adapter;
  float scale;
};

}  // namespace detail

/// A LoRA adapter for one model, from `load_adapter` in `<tfx/runtime/lora.hpp>`. Immutable, and cheap to copy.
class Adapter {
 public:
  /// Use `load_adapter`.
  Adapter(Model model, std::shared_ptr<const detail::AdapterBase> data)
      : model_(std::move(model)), data_(std::move(data)) {}

  /// The same adapter at `factor` times its strength.
  Adapter scaled(float factor) const {
    if (!std::isfinite(factor)) throw Error(ErrorCode::invalid_argument, "an adapter's scale must be finite");
    Adapter result = *this;
    result.scale_ *= factor;
    return result;
  }

 private:
  friend class Engine;

  Model model_;
  std::shared_ptr<const detail::AdapterBase> data_;
  float scale_ = 1;
};

}  // namespace tfx
