#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <optional>
#include <system_error>
#include <thread>
#include <vector>

#include "tfx/core/error.hpp"
#include "tfx/core/numa.hpp"
#include "tfx/core/thread_pool.hpp"
#include "tfx/core/topology.hpp"

namespace tfx {

// Each thread has a range of a loop's items, on a cache line of its own. It waits on that line and claims from the
// front of its range, while threads that have run out claim from the back. No line is written by all of them.
//
// A loop ends when its items are done, not when every thread has reported. So a thread that is asleep or has lost its
// CPU delays nobody unless it holds items.
class ThreadPool::Impl {  // NOLINT(clang-analyzer-optin.performance.Padding): the counters get their own cache lines
 public:
  static constexpr size_t max_items = UINT32_MAX;

  Impl(size_t threads, Pinning pinning, const detail::Topology& topology)
      : ranges_(threads), places_(topology.place(threads, pinning)), weights_(threads), weight_before_(threads + 1) {
    for (size_t worker = 0; worker < threads; ++worker) {
      if (worker == 0 || places_[worker].node != places_[worker - 1].node) node_starts_.push_back(worker);
      nodes_.add(places_[worker].node, places_[worker].weight);
      weights_[worker] = places_[worker].weight;
    }
    node_starts_.push_back(threads);
    if (topology.cores.front().capacity != topology.cores.back().capacity) note_capacities(topology);
    try {
      for (size_t worker = 1; worker < threads; ++worker) threads_.emplace_back([this, worker] { serve(worker); });
    } catch (const std::exception& error) {
      stop();
      throw Error(ErrorCode::out_of_memory, "cannot start {} threads: {}", threads, error.what());
    }
  }
  Impl(const Impl&) = delete;
  Impl& operator=(const Impl&) = delete;
  ~Impl() { stop(); }

  size_t size() const { return ranges_.size(); }
  const detail::NodeShares& nodes() const { return nodes_; }

  /// `ends` has one entry, or one for each node.
  void run(std::span<const size_t> ends, const Body& body) {
    const std::scoped_lock turn(turn_);
    update_weight(0);
    for (size_t worker = 0; worker < size(); ++worker) {
      weight_before_[worker + 1] = weight_before_[worker] + weights_[worker].load(std::memory_order_relaxed);
    }
    for (size_t node = 0; node < ends.size(); ++node) {
      divide(node == 0 ? 0 : ends[node - 1], ends[node], node_starts_[node],
             ends.size() == 1 ? size() : node_starts_[node + 1], body);
    }
    // This is a write, so that a thread on its way to sleep either is counted here or sees its new range.
    if (idle_workers_.count.fetch_add(0) > 0) wake(idle_workers_);
    work(0);
    size_t done = 0;
    await(waiting_caller_, [&] {
      while (done < size() && ranges_[done].unfinished == 0) ++done;
      return done == size();
    });
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
  }

 private:
  static constexpr size_t line_bytes = 128;  // Intel's CPUs fetch lines in pairs, and Apple's lines are this long.

  struct alignas(8) Items {
    uint32_t begin, end;
  };
  static_assert(std::atomic<Items>::is_always_lock_free);

  struct alignas(line_bytes) Range {
    std::atomic<Items> unclaimed{};
    std::atomic<size_t> unfinished = 0;
    const Body* body = nullptr;  ///< It may be read only after a claim, which keeps the loop from ending.

    bool has_items() const {
      const Items items = unclaimed;
      return items.begin < items.end;
    }
  };

  struct alignas(line_bytes) Sleepers {
    std::atomic<size_t> count = 0;
    std::condition_variable signal;
  };

  void note_capacities(const detail::Topology& topology) {
    for (const detail::Core& core : topology.cores) {
      for (const size_t cpu : core.cpus) {
        capacities_.resize(std::max(capacities_.size(), cpu + 1));
        capacities_[cpu] = core.capacity;
      }
    }
  }

  /// Where cores differ, the system may move a thread from one kind to another.
  void update_weight(size_t worker) {
    if (capacities_.empty()) return;
    const size_t cpu = detail::current_cpu();
    if (cpu < capacities_.size() && capacities_[cpu] != 0 && capacities_[cpu] != weights_[worker]) {
      weights_[worker] = capacities_[cpu];
    }
  }

  /// Gives the items [begin, end) to the workers [first, last), in proportion to their weights.
  void divide(size_t begin, size_t end, size_t first, size_t last, const Body& body) {
    const size_t base = weight_before_[first], total = weight_before_[last] - base;
    for (size_t worker = first, from = begin; worker < last; ++worker) {
      const size_t to = begin + detail::ceil_div((end - begin) * (weight_before_[worker + 1] - base), total);
      if (to == from) continue;
      Range& range = ranges_[worker];
      range.body = &body;
      range.unfinished.store(to - from, std::memory_order_relaxed);
      range.unclaimed.store({static_cast<uint32_t>(from), static_cast<uint32_t>(to)}, std::memory_order_release);
      from = to;
    }
  }

  void serve(size_t worker) {
    detail::pin_this_thread(places_[worker].cpus);
    while (!stopping_) {
      await(idle_workers_, [&] { return ranges_[worker].has_items() || stopping_; });
      work(worker);
      update_weight(worker);
    }
  }

  /// Finishes the worker's own range, then those of its node, and then the rest.
  void work(size_t worker) {
    Range& own = ranges_[worker];
    while (run_half(own, worker)) continue;
    const auto steal_from = [&](size_t first, size_t last) {
      for (size_t victim = first; victim < last; ++victim) {
        // If its own range has items again, the next loop has begun.
        while (!own.has_items() && run_half(ranges_[victim], worker)) continue;
      }
    };
    const auto next_node = std::ranges::upper_bound(node_starts_, worker);
    steal_from(worker + 1, next_node[0]);
    steal_from(next_node[-1], worker);
    steal_from(next_node[0], size());
    steal_from(0, next_node[-1]);
  }

  /// Claims half of what is left of a range and runs it. Returns false if nothing was left.
  bool run_half(Range& range, size_t worker) {
    const bool is_own = &range == &ranges_[worker];
    for (Items left = range.unclaimed; left.begin < left.end;) {
      const uint32_t count = (left.end - left.begin - 1) / 2 + 1;
      const uint32_t cut = is_own ? left.begin + count : left.end - count;
      const Items front{left.begin, cut}, back{cut, left.end}, claimed = is_own ? front : back;
      if (!range.unclaimed.compare_exchange_weak(left, is_own ? back : front)) continue;
      try {
        (*range.body)(claimed.begin, claimed.end, worker);
      } catch (...) {
        const std::scoped_lock lock(mutex_);
        if (!failure_) failure_ = std::current_exception();
      }
      if (range.unfinished.fetch_sub(count) == count && waiting_caller_.count > 0) wake(waiting_caller_);
      return true;
    }
    return false;
  }

  static void pause() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("isb");  // `yield` does nothing on a core without hyperthreads
#endif
  }

  /// Returns whether `ready()` came true before it was time to sleep.
  template <class Condition>
  static bool spin(const Condition& ready) {
    // Long enough to bridge the gaps between the loops of one token, and sampling between tokens.
    constexpr auto spin_time = std::chrono::microseconds(500);
    for (std::optional<std::chrono::steady_clock::time_point> deadline;;) {
      for (int round = 0; round < 256; ++round) {
        if (ready()) return true;
        pause();
      }
      std::this_thread::yield();  // With more threads than CPUs, the one we wait for may need ours.
      const auto now = std::chrono::steady_clock::now();
      if (!deadline) deadline = now + spin_time;
      if (now >= *deadline) return false;
    }
  }

  /// A thread that wakes too late for one loop spins again, so that it is in time for the next.
  template <class Condition>
  void await(Sleepers& sleepers, const Condition& ready) {
    while (!spin(ready)) {
      std::unique_lock lock(mutex_);
      ++sleepers.count;
      if (!ready()) sleepers.signal.wait(lock);
      --sleepers.count;
    }
  }

  void wake(Sleepers& sleepers) {
    const std::scoped_lock lock(mutex_);
    sleepers.signal.notify_all();
  }

  void stop() {
    stopping_ = true;
    wake(idle_workers_);
    for (std::thread& thread : threads_) thread.join();
  }

  // What the workers read in every loop seldom changes, and is kept apart from what the caller writes.
  std::vector<Range> ranges_;
  std::vector<detail::ThreadPlace> places_;
  std::vector<size_t> node_starts_;  // the first worker of each node, and then the number of workers
  detail::NodeShares nodes_;
  std::vector<size_t> capacities_;  // by CPU; empty if all are alike
  std::vector<std::atomic<size_t>> weights_;
  std::atomic<bool> stopping_ = false;
  Sleepers idle_workers_, waiting_caller_;
  std::mutex turn_, mutex_;
  std::vector<size_t> weight_before_;  // for each worker, the sum over those before it, as this loop began
  std::exception_ptr failure_;
  std::vector<std::thread> threads_;
};

TFX_INLINE ThreadPool::ThreadPool(size_t threads, Pinning pinning) try
    : ThreadPool(threads, pinning,
                 threads == 1 ? detail::Topology::of_one_core() : detail::Topology::of_this_thread()) {}
TFX_CATCH_OUT_OF_MEMORY

TFX_INLINE ThreadPool::ThreadPool(size_t threads, Pinning pinning, const detail::Topology& topology) {
  if (threads > max_threads) {
    throw Error(ErrorCode::invalid_argument, "{} threads are more than the limit of {}", threads, max_threads);
  }
  impl_ = std::make_unique<Impl>(threads == 0 ? std::min(topology.default_threads(), max_threads) : threads, pinning,
                                 topology);
}

TFX_INLINE ThreadPool::~ThreadPool() = default;

TFX_INLINE size_t ThreadPool::size() const { return impl_->size(); }

TFX_INLINE const detail::NodeShares& ThreadPool::nodes() const { return impl_->nodes(); }

TFX_INLINE void ThreadPool::run(size_t count, Body body) { run_by_node({&count, 1}, body); }

TFX_INLINE void ThreadPool::run_by_node(std::span<const size_t> ends, Body body) {
  const size_t count = ends.back();
  if (count == 0) return;
  if (count == 1 || size() == 1) {
    body(0, count, 0);
  } else if (count <= Impl::max_items) {
    impl_->run(ends.size() == nodes().size() ? ends : ends.last(1), body);
  } else {
    const size_t batch = (count - 1) / Impl::max_items + 1, batches = (count - 1) / batch + 1;
    run(batches, [&](size_t begin, size_t end, size_t worker) {
      body(begin * batch, end == batches ? count : end * batch, worker);
    });
  }
}

}  // namespace tfx
