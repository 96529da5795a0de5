#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <tfx/core/error.hpp>

namespace test {

/// A device's memory. It has addresses of its own, and host code that touches them outside `open` crashes.
class MockMemory {
 public:
  explicit MockMemory(size_t capacity) : capacity_(capacity) {
    ::madvise(base_, address_space, MADV_HUGEPAGE);  // Fewer pages are quicker to lock and unlock.
  }
  MockMemory(const MockMemory&) = delete;
  MockMemory& operator=(const MockMemory&) = delete;
  ~MockMemory() { ::munmap(base_, address_space); }

  /// Calls `work` as the device.
  template <class Work>
  void open(const Work& work) {
    const std::scoped_lock lock(mutex_);
    const Opening opening(*this);
    work();
  }

  std::byte* allocate(size_t bytes) {
    const std::scoped_lock lock(mutex_);
    if (bytes > capacity_ - used_) {
      throw tfx::Error(tfx::ErrorCode::out_of_memory, "the mock has too little memory for {} more bytes", bytes);
    }
    peak_ = std::max(peak_, used_ += bytes);
    std::byte* memory = base_;  // the first gap that is wide enough
    for (auto block = blocks_.begin(); block != blocks_.end() && block->first < memory + bytes; ++block) {
      memory = base_ + (block->first - base_) + tfx::detail::round_up(block->second, 256);
    }
    open([&] { std::fill_n(memory, bytes, std::byte{}); });
    blocks_[memory] = bytes;
    return memory;
  }

  void release(std::byte* memory) {
    const std::scoped_lock lock(mutex_);
    used_ -= blocks_.extract(memory).mapped();
  }

  /// Whether a range lies within one live allocation.
  bool holds(const void* first, size_t bytes) const {
    const std::scoped_lock lock(mutex_);
    auto block = blocks_.upper_bound(static_cast<const std::byte*>(first));
    if (block-- == blocks_.begin()) return false;
    return reinterpret_cast<uintptr_t>(first) + bytes <= reinterpret_cast<uintptr_t>(block->first) + block->second;
  }

  size_t free() const { return capacity_ - used_; }
  size_t used() const { return used_; }
  size_t peak() const { return peak_; }

 private:
  static constexpr size_t address_space = size_t{8} << 30;

  struct Opening {
    explicit Opening(MockMemory& owner) : memory(&owner) {
      if (memory->openings_++ == 0) ::mprotect(memory->base_, address_space, PROT_READ | PROT_WRITE);
    }
    Opening(const Opening&) = delete;
    Opening& operator=(const Opening&) = delete;
    ~Opening() {
      if (--memory->openings_ == 0) ::mprotect(memory->base_, address_space, PROT_NONE);
    }
    MockMemory* memory;
  };

  std::byte* base_ = static_cast<std::byte*>(
      ::mmap(nullptr, address_space, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  size_t capacity_, used_ = 0, peak_ = 0, openings_ = 0;
  std::map<const std::byte*, size_t> blocks_;
  mutable std::recursive_mutex mutex_;
};

}  // namespace test
