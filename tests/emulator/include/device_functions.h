#pragma once

// Stands in for what nvcc gives device code.

#include <array>
#include <bit>
#include <cmath>
#include <type_traits>

#include "emulator.h"

#define __device__
#define __host__
#define __global__
#define __grid_constant__
#define __launch_bounds__(...)
#define __shared__ static  // One block runs at a time.

struct dim3 {
  constexpr dim3(uint32_t first = 1, uint32_t second = 1, uint32_t third = 1) : x(first), y(second), z(third) {}
  uint32_t x, y, z;
};
struct alignas(8) uint2 {
  uint32_t x, y;
};
struct alignas(16) uint4 {
  uint32_t x, y, z, w;
};
struct alignas(16) float4 {
  float x, y, z, w;
};

inline dim3 threadIdx, blockIdx, blockDim, gridDim;

inline void __syncthreads() { emulator::meet_block(false); }
inline int __syncthreads_or(int vote) { return emulator::meet_block(vote != 0) ? 1 : 0; }
inline void __syncwarp() {
  emulator::meet_warp(nullptr, [](void* const*) {});
}
inline void __threadfence() {}
inline void __nanosleep(unsigned) {}

template <class T>
T __shfl_sync(uint32_t mask, T value, int source) {
  struct Lane {
    T given, taken;
    uint32_t source;
  } own{value, {}, static_cast<uint32_t>(source) % emulator::warp_size};
  if (mask != UINT32_MAX) emulator::fail("only whole warps can shuffle here");
  emulator::meet_warp(&own, [](void* const* lanes) {
    for (uint32_t i = 0; i < emulator::warp_size; ++i) {
      Lane& lane = *static_cast<Lane*>(lanes[i]);
      lane.taken = static_cast<Lane*>(lanes[lane.source])->given;
    }
  });
  return own.taken;
}

template <class T>
T __shfl_xor_sync(uint32_t mask, T value, int distance) {
  return __shfl_sync(mask, value, static_cast<int>(threadIdx.x) ^ distance);
}

template <class T>
T __ldg(const T* address) {
  emulator::check_global(address, alignof(T));
  return *address;
}

inline uint32_t atomicAdd(uint32_t* address, uint32_t value) { return (*address += value) - value; }

template <class A, class B, class C = std::common_type_t<A, B>>
C min(A a, B b) {
  return static_cast<C>(b) < static_cast<C>(a) ? static_cast<C>(b) : static_cast<C>(a);
}

template <class A, class B, class C = std::common_type_t<A, B>>
C max(A a, B b) {
  return static_cast<C>(a) < static_cast<C>(b) ? static_cast<C>(b) : static_cast<C>(a);
}

inline uint32_t __byte_perm(uint32_t low, uint32_t high, uint32_t selectors) {
  const uint64_t bytes = uint64_t{high} << 32 | low;
  uint32_t result = 0;
  for (uint32_t i = 0; i < 4; ++i)
    result |= static_cast<uint32_t>(bytes >> 8 * (selectors >> 4 * i & 7) & 255) << 8 * i;
  return result;
}

inline int __dp4a(int a, int b, int sum) {
  for (int i = 0; i < 32; i += 8) sum += static_cast<int8_t>(a >> i) * static_cast<int8_t>(b >> i);
  return sum;
}

/// As on a GPU, NaN gives 0 and the rest saturates.
inline int __float2int_rn(float x) {
  return x != x ? 0 : x >= 0x1p31F ? INT32_MAX : x <= -0x1p31F ? INT32_MIN : static_cast<int>(std::nearbyint(x));
}

inline float __uint_as_float(uint32_t bits) { return std::bit_cast<float>(bits); }
inline uint32_t __float_as_uint(float x) { return std::bit_cast<uint32_t>(x); }
inline float __fdividef(float a, float b) { return a / b; }
inline float rsqrtf(float x) { return 1 / std::sqrt(x); }
inline float normcdff(float x) { return std::erfc(-x * 0.70710678F) / 2; }
