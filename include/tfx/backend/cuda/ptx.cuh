#pragma once

// All that the kernels need of nvcc beyond CUDA's documented functions: inline PTX, shared memory and reductions over a
// warp. The tests' emulator has a header of its own in the place of this one.

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>

/// Keeps a large device function from being copied into each of its callers.
#define TFX_OUT_OF_LINE __noinline__

namespace tfx::detail::gpu {

/// Returns the handle by which the runtime launches a kernel.
template <class Argument>
const void* entry_point(void (*function)(Argument)) {
  return reinterpret_cast<const void*>(function);
}

/// A block's variable of this type, in static shared memory.
template <class T>
__device__ T& block_variable() {
  __shared__ T value;
  return value;
}

template <class T>
__device__ T* shared_memory() {
  extern __shared__ uint4 dynamic_shared[];
  return reinterpret_cast<T*>(dynamic_shared);
}

// From sm_90 on, a kernel starts while the one before it still runs. Until `await_predecessor` it may touch nothing
// that any kernel writes, and every block must call that before it returns.

__device__ inline void await_predecessor() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

__device__ inline void admit_successor() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

__device__ inline void prefetch_line(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

/// Asks for a range in L2. A whole warp calls it; both arguments are multiples of 16.
__device__ inline void prefetch(const std::byte* address, uint32_t bytes) {
#if __CUDA_ARCH__ >= 900
  if (threadIdx.x % 32 == 0) asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(address), "r"(bytes));
#else
  for (uint32_t offset = threadIdx.x % 32 * 128; offset < bytes; offset += 32 * 128) prefetch_line(address + offset);
#endif
}

/// Combines the values of each aligned group of `width` lanes, and gives the result to them all.
template <uint32_t width, class T, class Combine>
__device__ T reduce_lanes(T value, Combine combine) {
#pragma unroll
  for (int distance = width / 2; distance > 0; distance /= 2)
    value = combine(value, __shfl_xor_sync(0xffffffff, value, distance));
  return value;
}

/// Of four unsigned bytes with four signed ones.
__device__ inline int add_dot(int sum, uint32_t codes, uint32_t levels) {
  asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(codes), "r"(levels));
  return sum;
}

__device__ inline float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

/// sums[16 x 8] += a[16 x 16] b[16 x 8]
__device__ inline void multiply_add(float (&sums)[4], uint4 a, uint32_t b_low, uint32_t b_high) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b_low), "r"(b_high));
}

/// Four 8 x 8 matrices from shared memory. Lane 8m + r gives the address of row r of matrix m.
template <bool transposed>
__device__ uint4 load_fragments(const uint4* row) {
  const auto address = static_cast<uint32_t>(__cvta_generic_to_shared(row));
  uint4 f;
  if constexpr (transposed) {  // NOLINT(bugprone-branch-clone): the instructions differ
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(f.x), "=r"(f.y), "=r"(f.z), "=r"(f.w)
                 : "r"(address));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(f.x), "=r"(f.y), "=r"(f.z), "=r"(f.w)
                 : "r"(address));
  }
  return f;
}

/// Starts a copy to shared memory, of zeros unless `valid`.
__device__ inline void copy_async(uint4* to, const void* from, bool valid) {
  asm volatile(
      "cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(static_cast<uint32_t>(__cvta_generic_to_shared(to))),
      "l"(from), "r"(valid ? 16 : 0)
      : "memory");
}

__device__ inline void close_copy_group() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/// Until this thread's copies have landed, but for the last `open` groups.
template <int open>
__device__ void await_copy_groups() {
  asm volatile("cp.async.wait_group %0;" ::"n"(open) : "memory");
}

}  // namespace tfx::detail::gpu
