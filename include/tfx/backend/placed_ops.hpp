#pragma once

#include "tfx/backend/ops.hpp"
#include "tfx/core/function_ref.hpp"

namespace tfx::detail {

/// The operations of a model that has devices, and what the layer loop has to tell them.
///
/// Policies see host addresses only. Each piece of a step's scratch memory has a twin on each device, every operation
/// runs where its weights or state are, and values move when they are first needed elsewhere.
class PlacedOps : public Ops {
 public:
  /// Starts a step of this many rows, up to layer `end_layer`. Until `hide`, host code may touch any row.
  virtual void begin_step(size_t rows, size_t end_layer) = 0;
  /// From here on, host code touches rows only inside `run_policy`.
  virtual void hide() = 0;
  /// Brings `result` to the host.
  virtual void end_step(Rows result) = 0;
  /// After a failure: drops the work that has not started, and waits for the rest.
  virtual void abandon_step() noexcept = 0;

  virtual void begin_layer(size_t layer) = 0;
  /// The scratch memory that was taken since `begin_layer` is free again.
  virtual void end_layer() = 0;

  virtual void track(std::span<std::byte> scratch) = 0;

  /// Calls `work`. Unless it is `portable`, it finds every row on the host, before and after each operation.
  virtual void run_policy(bool portable, FunctionRef<void()> work) = 0;
};

}  // namespace tfx::detail
