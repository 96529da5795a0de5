#pragma once

#include "tfx/core/non_copyable.hpp"
#include "tfx/runtime/engine/work.hpp"

namespace tfx::detail {

/// What carries out the steps that an `Engine` has checked: this process's layers, or a pipeline that begins with them.
struct Executor : NonCopyable {
  /// Throws if it cannot run a step of this kind. The engine calls it before any check of its own.
  virtual void check(std::span<const Work> /*batch*/, const StepOptions& /*options*/) const {}

  /// How many steps may be under way at once.
  virtual size_t capacity() const { return 1; }

  virtual void start(std::span<const Work> batch, const StepOptions& options) = 0;
  /// Returns the outputs of the oldest step that is under way. They are valid until the next `start`.
  virtual Rows finish() = 0;

  // See `Engine` for these two.
  virtual bool rolls_back() const { return false; }
  virtual bool roll_back(Sequence& /*sequence*/, size_t /*position*/) { return false; }
};

}  // namespace tfx::detail
