#pragma once

#include <memory>
#include <vector>

#include "tfx/backend/operands.hpp"
#include "tfx/core/arena.hpp"
#include "tfx/core/thread_pool.hpp"

namespace tfx {
namespace detail {
struct Kernels;
class TurnTable;
}  // namespace detail

/// A stack of uninitialised memory, aligned to cache lines: `scratch.take<float>(count)` gives a span. It keeps what it
/// has grown to, so work that repeats allocates only the first time.
using Scratch = detail::Arena;

/// What the CPU form of a kernel runs with: the engine's threads, scratch memory and SIMD target.
///
/// Results must not depend on the number of threads, so let one item compute each output, in a fixed order.
class Cpu {
 public:
  Cpu(const detail::Kernels& kernels, int64_t target, detail::TurnTable& turns, std::shared_ptr<ThreadPool> pool)
      : kernels_(&kernels), target_(target), turns_(&turns), pool_(std::move(pool)), workers_(pool_->size()) {
    // Which worker gets work is a matter of chance, so none may be left to allocate in mid-run.
    for (Worker& worker : workers_) {
      worker.scratch.take<std::byte>(1);
      worker.scratch.clear();
    }
  }

  /// Highway's number for the engine's target, such as `HWY_AVX2`.
  int64_t target() const { return target_; }

  /// Memory that lasts until the kernel ends. Only the calling thread takes it, but all threads may use it.
  Scratch& scratch() { return scratch_; }

  /// Covers [0, count) with calls of `body(begin, end, scratch)`, on all threads. What a call takes from its scratch
  /// lasts until it returns. `body` must not call `parallel` or `for_rows`.
  template <class Body>
  void parallel(size_t count, const Body& body) {
    parallel_by_node({&count, 1}, body);
  }

  /// Calls `body(row, scratch)` for each of `count` rows, which cost about `width` operations each. Work that is too
  /// little to repay waking a thread stays on this one.
  template <class Body>
  void for_rows(size_t count, size_t width, const Body& body) {
    constexpr size_t values_per_task = 4096;
    const size_t batch = detail::ceil_div(values_per_task, std::max<size_t>(width, 1));
    parallel(detail::ceil_div(count, batch), [&](size_t begin, size_t end, Scratch& scratch) {
      for (size_t row = begin * batch; row < std::min(count, end * batch); ++row) {
        const Scratch::Scope scope(scratch);
        body(row, scratch);
      }
    });
  }

  // The rest is for the built-in operations.

  /// As `parallel`, with the items divided as by `ThreadPool::run_by_node`.
  template <class Body>
  void parallel_by_node(std::span<const size_t> ends, const Body& body) {
    if (loop_sizes_ != nullptr) loop_sizes_->push_back(ends.back());
    pool_->run_by_node(ends, [&](size_t begin, size_t end, size_t worker) {
      const Scratch::Scope scope(workers_[worker].scratch);
      body(begin, end, workers_[worker].scratch);
    });
  }

  /// The number of threads that `parallel` uses.
  size_t threads() const { return workers_.size(); }
  /// From now on, appends the number of items of each parallel loop to `sizes`.
  void record_loops(std::vector<size_t>& sizes) { loop_sizes_ = &sizes; }

  /// The target's kernels.
  const detail::Kernels& kernels() const { return *kernels_; }
  /// The cache of rotations.
  detail::TurnTable& turns() { return *turns_; }
  /// Adds to the workload.
  void count(size_t bytes, size_t products) { workload_ += {bytes, products}; }
  /// Returns what has been counted since the last call.
  Workload take_workload() { return std::exchange(workload_, {}); }

 private:
  struct alignas(64) Worker {
    Scratch scratch;
  };

  const detail::Kernels* kernels_;
  int64_t target_;
  detail::TurnTable* turns_;
  std::shared_ptr<ThreadPool> pool_;
  std::vector<Worker> workers_;
  Scratch scratch_;
  Workload workload_;
  std::vector<size_t>* loop_sizes_ = nullptr;
};

namespace detail {

inline Rows take_rows(Arena& arena, size_t count, size_t width) {
  return {arena.take<float>(count * width).data(), count, width, width};
}

}  // namespace detail
}  // namespace tfx
