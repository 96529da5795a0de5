#pragma once

#include <memory>
#include <span>

#include "tfx/core/config.hpp"
#include "tfx/core/function_ref.hpp"
#include "tfx/core/pinning.hpp"

namespace tfx {
namespace detail {
class NodeShares;
struct Topology;
}  // namespace detail

/// A pool of threads that split one loop at a time. Between loops they spin for a moment, then sleep.
/// Any number of threads may share a pool: their loops take turns.
class ThreadPool {
 public:
  /// Handles items [begin, end). `worker` is below `size()` and distinct among concurrent calls; 0 is the caller.
  using Body = detail::FunctionRef<void(size_t begin, size_t end, size_t worker)>;

  static constexpr size_t max_threads = 1024;

  /// `threads` counts the caller of `run`; 0 means `default_thread_count()`.
  explicit ThreadPool(size_t threads = 0, Pinning pinning = Pinning::none);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  /// The number of threads, with the caller.
  size_t size() const;

  /// Covers [0, count) with calls of `body`, and rethrows the first exception of any. `body` must not use this pool.
  /// Each thread streams through a range of its own, and then takes what is left of the others'.
  void run(size_t count, Body body);

  // The rest is for the library.

  ThreadPool(size_t threads, Pinning pinning, const detail::Topology& topology);

  /// The NUMA nodes that the threads are pinned to. Threads that are not pinned count as one node.
  const detail::NodeShares& nodes() const;
  /// Runs a loop in which the items from `ends[n - 1]` to `ends[n]` fall to the threads of node n, unless another node
  /// runs out of work first. If the pool has some other number of nodes, this is `run(ends.back(), body)`.
  void run_by_node(std::span<const size_t> ends, Body body);

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace tfx

#ifndef TFX_COMPILED
#include "tfx/core/thread_pool-inl.hpp"
#endif
