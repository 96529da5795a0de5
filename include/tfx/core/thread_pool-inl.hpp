#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "tfx/core/error.hpp"
#include "tfx/core/machine.hpp"
#include "tfx/core/thread_pool.hpp"

namespace tfx {

// A loop ends when its items are done, not when every thread has reported. So a thread that is asleep or has lost its
// CPU delays nobody unless it holds items.
class ThreadPool::Impl {  // NOLINT(clang-analyzer-optin.performance.Padding): the counters get their own cache lines
 public:
  explicit Impl(size_t threads) : size_(threads) {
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

  size_t size() const { return size_; }

  void run(size_t count, const Body& body) {
    const std::scoped_lock turn(turn_);
    body_ = &body;
    count_ = count;
    unfinished_.store(count, std::memory_order_relaxed);
    unclaimed_ = count;
    wake(idle_workers_);
    work(0);
    await(waiting_caller_, [&] { return unfinished_ == 0; });
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
  }

 private:
  struct Sleepers {
    std::atomic<size_t> count = 0;
    std::condition_variable signal;
  };

  void serve(size_t worker) {
    while (!stopping_) {
      await(idle_workers_, [&] { return unclaimed_ > 0 || stopping_; });
      work(worker);
    }
  }

  /// A successful claim pins the loop, so `body_` and `count_` are read only after one.
  void work(size_t worker) {
    for (size_t left = unclaimed_; left > 0;) {
      const size_t share = detail::ceil_div(left, 2 * size_);
      if (!unclaimed_.compare_exchange_weak(left, left - share)) continue;
      try {
        (*body_)(count_ - left, count_ - left + share, worker);
      } catch (...) {
        const std::scoped_lock lock(mutex_);
        if (!failure_) failure_ = std::current_exception();
      }
      if (unfinished_.fetch_sub(share) == share) wake(waiting_caller_);
      left = unclaimed_;
    }
  }

  template <class Condition>
  void await(Sleepers& sleepers, const Condition& ready) {
    // Long enough to bridge the gaps between the loops of one token, and sampling between tokens.
    constexpr auto spin_time = std::chrono::microseconds(500);
    const auto deadline = std::chrono::steady_clock::now() + spin_time;
    do {
      for (int spin = 0; spin < 256; ++spin) {
        if (ready()) return;
#if defined(__x86_64__)
        __builtin_ia32_pause();
#endif
      }
      std::this_thread::yield();  // With more threads than CPUs, the one we wait for may need ours.
    } while (std::chrono::steady_clock::now() < deadline);
    std::unique_lock lock(mutex_);
    ++sleepers.count;
    sleepers.signal.wait(lock, ready);
    --sleepers.count;
  }

  void wake(Sleepers& sleepers) {
    if (sleepers.count == 0) return;
    const std::scoped_lock lock(mutex_);
    sleepers.signal.notify_all();
  }

  void stop() {
    stopping_ = true;
    wake(idle_workers_);
    for (std::thread& thread : threads_) thread.join();
  }

  alignas(64) std::atomic<size_t> unclaimed_ = 0;
  const Body* body_ = nullptr;
  size_t count_ = 0;
  alignas(64) std::atomic<size_t> unfinished_ = 0;
  alignas(64) size_t size_;
  std::atomic<bool> stopping_ = false;
  Sleepers idle_workers_, waiting_caller_;
  alignas(64) std::mutex turn_;
  std::mutex mutex_;
  std::exception_ptr failure_;
  std::vector<std::thread> threads_;
};

TFX_INLINE ThreadPool::ThreadPool(size_t threads) try {
  if (threads > max_threads) {
    throw Error(ErrorCode::invalid_argument, "{} threads are more than the limit of {}", threads, max_threads);
  }
  impl_ = std::make_unique<Impl>(threads == 0 ? std::min(default_thread_count(), max_threads) : threads);
}
TFX_CATCH_OUT_OF_MEMORY

TFX_INLINE ThreadPool::~ThreadPool() = default;

TFX_INLINE size_t ThreadPool::size() const { return impl_->size(); }

TFX_INLINE void ThreadPool::run(size_t count, Body body) {
  if (count == 0) return;
  if (count == 1 || size() == 1) {
    body(0, count, 0);
  } else {
    impl_->run(count, body);
  }
}

}  // namespace tfx
