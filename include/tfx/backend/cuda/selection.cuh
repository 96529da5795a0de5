#pragma once

// Finds the largest of many scores, without a sort.

#include "tfx/backend/cuda/kernel.cuh"

namespace tfx::detail::gpu {

inline constexpr uint32_t most_selecting_threads = 256;

inline uint32_t selecting_threads(size_t scores) {
  return std::clamp(warp_size * blocks_for(scores, 8 * warp_size), warp_size, most_selecting_threads);
}

/// An integer that sorts as the score does.
__device__ inline uint32_t ordered_bits(float score) {
  const uint32_t bits = __float_as_uint(score);
  return bits >> 31 != 0 ? ~bits : bits | 1U << 31;
}

/// The whole block calls `take(place, index)` for the `budget` largest of `count` scores, which must be no fewer.
/// Places follow the order of the indices, and of equal scores the earlier wins.
template <class Score, class Take>
__device__ void for_best(uint32_t count, uint32_t budget, const Score& score, const Take& take) {
  uint32_t lowest = 0;  // This becomes that of the last score that is taken, one bit at a time.
  for (uint32_t bit = 1U << 31; bit != 0; bit /= 2) {
    float reached = 0;
    for (uint32_t i = threadIdx.x; i < count; i += blockDim.x)
      reached += ordered_bits(score(i)) >= (lowest | bit) ? 1.0F : 0.0F;
    if (BlockTeam::sum(reached) >= static_cast<float>(budget)) lowest |= bit;
  }

  // Each thread has a range, and learns how many the ranges before it take.
  const uint32_t share = (count + blockDim.x - 1) / blockDim.x, begin = threadIdx.x * share,
                 end = min(count, begin + share);
  auto& tallies = block_variable<uint2[most_selecting_threads]>();  // of the scores above the lowest, and equal to it
  uint2 own{0, 0};
  for (uint32_t i = begin; i < end; ++i) {
    own.x += ordered_bits(score(i)) > lowest ? 1 : 0;
    own.y += ordered_bits(score(i)) == lowest ? 1 : 0;
  }
  tallies[threadIdx.x] = own;
  __syncthreads();
  uint32_t place = 0, ties = 0, room_for_ties = budget;
  for (uint32_t thread = 0; thread < blockDim.x; ++thread) {
    room_for_ties -= tallies[thread].x;
    if (thread < threadIdx.x) place += tallies[thread].x, ties += tallies[thread].y;
  }
  place += min(ties, room_for_ties);
  for (uint32_t i = begin; i < end; ++i) {
    const uint32_t bits = ordered_bits(score(i));
    if (bits > lowest || (bits == lowest && ties++ < room_for_ties)) take(place++, i);
  }
}

}  // namespace tfx::detail::gpu
