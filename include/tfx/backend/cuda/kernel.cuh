#pragma once

// For a .cu file that holds the CUDA forms of kernels. Link `tfx::cuda` to use this header.

#include <cuda_runtime.h>

#include "tfx/backend/cuda/primitives.cuh"
#include "tfx/backend/kernel.hpp"
#include "tfx/core/non_copyable.hpp"

namespace tfx::cuda {

/// The size of a launch.
struct Grid {
  dim3 blocks;
  uint32_t threads;
  uint32_t shared_bytes = 0;  ///< of dynamic shared memory
};

using detail::gpu::begin_kernel;

/// Where a CUDA form puts its launches. They run in order, after those of the operations before.
///
/// A launch is recorded with a copy of its argument, and a step's list of launches becomes a CUDA graph when it comes a
/// second time, byte for byte. So values that change from token to token belong in an `Operands::table`.
class Queue : detail::NonCopyable {
 public:
  ~Queue() override = default;

  /// Launches a `__global__` function of one argument, which is usually the kernel's own struct.
  template <class Argument>
  void launch(void (*function)(Argument), const Grid& grid, const std::type_identity_t<Argument>& argument) {
    record_copy(function, grid, argument, false);
  }

  /// The same for a function that may start before the one before it has ended, which saves a few microseconds from
  /// sm_90 on. Every block must call `begin_kernel()` before it touches memory.
  template <class Argument>
  void launch_overlapped(void (*function)(Argument), const Grid& grid, const std::type_identity_t<Argument>& argument) {
    record_copy(function, grid, argument, true);
  }

  /// Uninitialised device memory for the launches of the current form.
  template <class T>
  T* scratch(size_t count) {
    return reinterpret_cast<T*>(take_scratch(count * sizeof(T)));
  }

  /// The GPU's number of multiprocessors.
  virtual uint32_t processors() const = 0;
  /// The most dynamic shared memory that a block may have.
  virtual size_t shared_bytes() const = 0;

 private:
  /// `Argument` must have no array of structures: there, GCC 12 clears values in place of padding.
  template <class Argument>
  void record_copy(void (*function)(Argument), const Grid& grid, Argument argument, bool overlapped) {
    static_assert(std::is_trivially_copyable_v<Argument> && alignof(Argument) <= alignof(void*));
#if __has_builtin(__builtin_clear_padding)
    __builtin_clear_padding(&argument);  // Lists are compared as bytes.
#endif
    record(detail::gpu::entry_point(function), grid, std::as_bytes(std::span(&argument, 1)), overlapped);
  }

  virtual void record(const void* function, const Grid& grid, std::span<const std::byte> argument, bool overlapped) = 0;
  virtual std::byte* take_scratch(size_t bytes) = 0;
};

/// Makes a function the CUDA form of the kernel `K`. Define one at namespace scope, in a file that is linked into the
/// program itself: a linker leaves out the files of a static library that nothing refers to.
///
/// The function is called on the host, with a checked kernel whose operands are at device addresses.
template <Kernel K>
struct Form {
  explicit Form(void (*launch)(const K&, Queue&)) { detail::cuda_form<K> = launch; }
};

}  // namespace tfx::cuda

namespace tfx::detail::gpu {

using cuda::Grid;

/// Kernels count in 32 bits, which is much faster.
inline uint32_t narrow(size_t count) {
  if (count > INT32_MAX) throw Error(ErrorCode::unsupported, "{} items are too many for one GPU operation", count);
  return static_cast<uint32_t>(count);
}

inline uint32_t blocks_for(size_t items, size_t per_block) { return narrow(ceil_div(items, per_block)); }

}  // namespace tfx::detail::gpu
