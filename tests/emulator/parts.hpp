#pragma once

// What the emulator's own files share.

#include <array>
#include <cstdlib>
#include <deque>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "cuda_runtime.h"

namespace emulator {

/// The tests count calls of `new`, and those of a GPU's driver are not among them.
template <class T>
struct Uncounted {
  using value_type = T;

  Uncounted() = default;
  template <class U>
  Uncounted(const Uncounted<U>& /*other*/) {}

  static T* allocate(size_t count) {
    void* memory = std::malloc(count * sizeof(T));  // NOLINT(bugprone-sizeof-expression)
    if (memory == nullptr) fail("the host is out of memory");
    return static_cast<T*>(memory);
  }
  static void deallocate(T* memory, size_t /*count*/) { std::free(static_cast<void*>(memory)); }
  bool operator==(const Uncounted&) const = default;
};

template <class T>
using Vector = std::vector<T, Uncounted<T>>;
using Bytes = Vector<std::byte>;

inline constexpr auto poison = std::byte{0xff};  // As a float or a half, it is NaN.

/// Every call of the runtime holds this, so one block runs at a time.
std::recursive_mutex& lock();
extern Counts totals;

// Memory

/// `TFX_EMULATED_GPUS` gives each device's bytes, and `CUDA_VISIBLE_DEVICES` picks among them.
int device_count();
size_t capacity(int device);
size_t used_bytes(int device);
inline constexpr int pinned = -1, pageable = -2;
/// Returns the device whose addresses include this one, or `pinned` or `pageable`.
int owner_of(const void* address);
/// The memory is poisoned, and a fault follows its last multiple of 256 bytes. It is null if there is no room.
void* allocate(int owner, size_t bytes);
/// The addresses fault from now on.
void release(void* allocated);
/// Returns false if the range overlaps one that is registered already.
bool register_range(void* range, size_t bytes);
void unregister_range(void* range);
/// Returns memory that is followed by a page that faults, and that follows one.
std::byte* fenced(size_t bytes);

// Kernels

struct Kernel {
  void (*function)();
  void (*call)(void (*)(), const void*);
  size_t argument_bytes;
  size_t most_shared_bytes = size_t{48} << 10;
};

inline constexpr size_t most_shared_bytes = size_t{227} << 10, most_threads = 1024;

struct Launch {
  const Kernel* kernel;
  int device;
  dim3 blocks;
  uint32_t threads;
  size_t shared_bytes;
  bool overlapped;
  Bytes argument;
};

void run(const Launch& launch);

// Streams

struct Task {
  Task() = default;
  Task(const Task&) = delete;
  Task& operator=(const Task&) = delete;
  virtual ~Task() = default;
  virtual void run() const = 0;
};

template <class Work>
std::shared_ptr<const Task> make_task(Work work) {
  struct Made final : Task {
    explicit Made(Work given) : work(std::move(given)) {}
    void run() const override { work(); }
    Work work;
  };
  return std::allocate_shared<Made>(Uncounted<Made>(), std::move(work));
}

using Tasks = Vector<std::shared_ptr<const Task>>;

/// Work runs only when something waits for it, which is as late as it may.
class Stream {
 public:
  explicit Stream(int owner) : device(owner) {}

  void add(std::shared_ptr<const Task> task) {
    captured != nullptr ? captured->push_back(std::move(task)) : waiting_.push_back(std::move(task));
  }
  /// The number of tasks that it has been given.
  size_t size() const { return done_ + waiting_.size(); }

  void run_until(size_t count) {
    while (done_ < count) {
      const std::shared_ptr<const Task> task = std::move(waiting_.front());
      if (!task) fail("streams wait for each other");
      task->run();
      waiting_.pop_front();
      ++done_;
    }
  }

  const int device;
  Tasks* captured = nullptr;

 private:
  std::deque<std::shared_ptr<const Task>, Uncounted<std::shared_ptr<const Task>>> waiting_;
  size_t done_ = 0;
};

/// A place in a stream.
struct Mark {
  std::shared_ptr<Stream> stream;
  size_t count = 0;

  void await() const {
    if (stream) stream->run_until(count);
  }
};

}  // namespace emulator

struct CUstream_st {
  std::shared_ptr<emulator::Stream> stream;

  emulator::Mark end() const { return {stream, stream->size()}; }
};
