#pragma once

// The CUDA runtime, with errors as exceptions and handles as owners.

#include <cuda_runtime.h>

#include <memory>

#include "tfx/backend/cuda/kernel.cuh"
#include "tfx/core/error.hpp"

namespace tfx::detail::gpu {

inline void check(cudaError_t status, std::string_view action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // The host program's own CUDA code must not inherit it.
  throw Error(status == cudaErrorMemoryAllocation ? ErrorCode::out_of_memory : ErrorCode::device_failure,
              "CUDA cannot {}: {}", action, cudaGetErrorString(status));
}

template <auto destroy>
struct Destroy {
  void operator()(auto* handle) const { destroy(handle); }
};

template <class Handle, auto destroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroy<destroy>>;

using Stream = Owned<cudaStream_t, cudaStreamDestroy>;
using Event = Owned<cudaEvent_t, cudaEventDestroy>;
using PinnedBytes = Owned<std::byte*, cudaFreeHost>;

/// What the host needs to know of one GPU.
struct Gpu {
  static constexpr size_t static_shared_bytes = 1024;  ///< kept free for `__shared__` variables

  int index = 0;
  uint32_t processors = 0;
  size_t shared_bytes = 0;         ///< the most that one block may have
  bool overlaps_launches = false;  ///< a kernel may start before its predecessor ends
  bool experimental = false;       ///< see `cuda::Kernels`

  /// Makes this the calling thread's GPU, and puts the host program's back afterwards.
  class Scope {
   public:
    explicit Scope(const Gpu& gpu) : index_(gpu.index), previous_(gpu.index) {
      cudaGetDevice(&previous_);
      cudaSetDevice(index_);  // If it fails, so does the call that follows.
    }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() {
      if (previous_ != index_) cudaSetDevice(previous_);
    }

   private:
    int index_, previous_;
  };

  Stream make_stream() const {
    const Scope scope(*this);
    cudaStream_t stream = nullptr;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream");
    return Stream(stream);
  }

  Event make_event() const {
    const Scope scope(*this);
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "create an event");
    return Event(event);
  }

  /// Host memory that kernels can read and write.
  PinnedBytes make_pinned(size_t bytes) const {
    const Scope scope(*this);
    void* memory = nullptr;
    check(cudaHostAlloc(&memory, bytes, cudaHostAllocMapped), "allocate pinned memory");
    return PinnedBytes(static_cast<std::byte*>(memory));
  }
};

}  // namespace tfx::detail::gpu
