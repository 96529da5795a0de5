#pragma once

#include <memory>

#include "tfx/core/config.hpp"
#include "tfx/core/function_ref.hpp"

namespace tfx {

/// A pool of threads that split one loop at a time. Between loops they spin for a moment, then sleep.
/// Any number of threads may share a pool: their loops take turns.
class ThreadPool {
 public:
  /// Handles items [begin, end). `worker` is below `size()` and distinct among concurrent calls; 0 is the caller.
  using Body = detail::FunctionRef<void(size_t begin, size_t end, size_t worker)>;

  static constexpr size_t max_threads = 1024;

  /// `threads` counts the caller of `run`; 0 means `default_thread_count()`.
  explicit ThreadPool(size_t threads = 0);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  size_t size() const;

  /// Covers [0, count) with calls of `body`, and rethrows the first exception of any. `body` must not use this pool.
  /// Ranges start long and shrink, so threads stream without a break and still finish together.
  void run(size_t count, Body body);

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace tfx

#ifndef TFX_COMPILED
#include "tfx/core/thread_pool-inl.hpp"
#endif
