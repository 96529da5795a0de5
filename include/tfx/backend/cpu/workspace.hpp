#pragma once

#include <memory>
#include <vector>

#include "tfx/backend/checks.hpp"
#include "tfx/backend/cpu/kernels.hpp"
#include "tfx/core/arena.hpp"
#include "tfx/core/thread_pool.hpp"

namespace tfx::detail {

/// What CPU operations run with: kernels, threads and scratch memory.
class Workspace {
 public:
  Workspace(const Kernels& kernels, std::shared_ptr<ThreadPool> pool)
      : kernels_(&kernels), pool_(std::move(pool)), workers_(pool_->size()) {
    // Which worker gets work is a matter of chance, so none may be left to allocate in mid-run.
    for (Worker& worker : workers_) {
      worker.scratch.take<std::byte>(1);
      worker.scratch.clear();
    }
  }

  const Kernels& kernels() const { return *kernels_; }

  void count(size_t bytes, size_t products) { workload_ += {bytes, products}; }
  Workload take_workload() { return std::exchange(workload_, {}); }

  /// For the calling thread; workers may read what it takes.
  Arena& scratch() { return scratch_; }

  /// Calls `body(begin, end, scratch)` over [0, count), on all threads.
  template <class Body>
  void parallel(size_t count, const Body& body) {
    pool_->run(count, [&](size_t begin, size_t end, size_t worker) {
      const Arena::Scope scope(workers_[worker].scratch);
      body(begin, end, workers_[worker].scratch);
    });
  }

  /// Calls `body(row, scratch)` for each row. Too few values to repay waking a thread stay on this one.
  template <class Body>
  void for_rows(size_t count, size_t width, const Body& body) {
    constexpr size_t values_per_task = 4096;
    const size_t batch = ceil_div(values_per_task, std::max<size_t>(width, 1));
    parallel(ceil_div(count, batch), [&](size_t begin, size_t end, Arena& scratch) {
      for (size_t row = begin * batch; row < std::min(count, end * batch); ++row) {
        const Arena::Scope scope(scratch);
        body(row, scratch);
      }
    });
  }

 private:
  struct alignas(64) Worker {
    Arena scratch;
  };

  const Kernels* kernels_;
  std::shared_ptr<ThreadPool> pool_;
  std::vector<Worker> workers_;
  Arena scratch_;
  Workload workload_;
};

inline Rows take_rows(Arena& arena, size_t count, size_t width) {
  return {arena.take<float>(count * width).data(), count, width, width};
}

inline void normalize_row(const Kernels& kernels, const Normalization& norm, std::span<const float> in, float* out) {
  for (size_t run = 0; run * norm.width < in.size(); ++run) {
    kernels.normalize(norm, run, &in[run * norm.width], out + run * norm.width);
  }
}

}  // namespace tfx::detail
