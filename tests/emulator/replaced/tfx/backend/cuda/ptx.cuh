#pragma once

// Takes the place of tfx's header of this name. Each function does what NVIDIA's PTX manual says of its instruction.

#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cstring>

#define TFX_OUT_OF_LINE __attribute__((noinline))

namespace tfx::detail::gpu {

template <class Argument>
const void* entry_point(void (*function)(Argument)) {
  const auto call = [](void (*erased)(), const void* argument) {
    reinterpret_cast<void (*)(Argument)>(erased)(*static_cast<const Argument*>(argument));
  };
  return emulator::declare_kernel(reinterpret_cast<void (*)()>(function), call, sizeof(Argument));
}

template <class T>
T* shared_memory() {
  return static_cast<T*>(emulator::dynamic_shared());
}

template <class T>
T& block_variable() {
  static T value;
  [[maybe_unused]] static const bool declared = emulator::declare_shared(&value, sizeof value);
  return value;
}

inline void await_predecessor() { emulator::await_predecessor(); }
inline void admit_successor() {}
inline void prefetch_line(const void* /*address*/) {}

inline void prefetch(const std::byte* address, uint32_t bytes) {
  if (bytes % 16 != 0) emulator::fail("a bulk prefetch is no multiple of 16 bytes");
  emulator::check_global(address, 16);
}

/// The lanes meet once, and their values are combined in the order in which shuffles would.
template <uint32_t width, class T, class Combine>
T reduce_lanes(T value, Combine /*combine*/) {
  emulator::meet_warp(&value, [](void* const* lanes) {
    for (uint32_t distance = width / 2; distance > 0; distance /= 2) {
      for (uint32_t lane = 0; lane < emulator::warp_size; ++lane) {
        if ((lane & distance) != 0) continue;
        T &first = *static_cast<T*>(lanes[lane]), &second = *static_cast<T*>(lanes[lane + distance]);
        first = second = Combine{}(first, second);
      }
    }
  });
  return value;
}

inline int add_dot(int sum, uint32_t codes, uint32_t levels) {
  for (uint32_t i = 0; i < 32; i += 8) sum += static_cast<uint8_t>(codes >> i) * static_cast<int8_t>(levels >> i);
  return sum;
}

inline float fast_exp2(float x) { return x < -126 ? 0 : std::exp2(x); }

inline void multiply_add(float (&sums)[4], uint4 a, uint32_t b_low, uint32_t b_high) {
  struct Lane {
    float* sums;
    uint32_t words[6];
  } own{sums, {a.x, a.y, a.z, a.w, b_low, b_high}};
  emulator::meet_warp(&own, [](void* const* lanes) {
    float left[16][16], right[16][8], product[16][8]{};
    for (uint32_t lane = 0; lane < emulator::warp_size; ++lane) {
      _Float16 halves[12];
      std::memcpy(halves, static_cast<Lane*>(lanes[lane])->words, sizeof halves);
      const uint32_t group = lane / 4, depth = lane % 4 * 2;
      for (uint32_t i = 0; i < 8; ++i) left[group + i / 2 % 2 * 8][depth + i % 2 + i / 4 * 8] = halves[i];
      for (uint32_t i = 0; i < 4; ++i) right[depth + i % 2 + i / 2 * 8][group] = halves[8 + i];
    }
    for (uint32_t depth = 0; depth < 16; ++depth) {
      for (uint32_t row = 0; row < 16; ++row) {
        for (uint32_t column = 0; column < 8; ++column) product[row][column] += left[row][depth] * right[depth][column];
      }
    }
    for (uint32_t lane = 0; lane < emulator::warp_size; ++lane) {
      float* results = static_cast<Lane*>(lanes[lane])->sums;
      for (uint32_t i = 0; i < 4; ++i) results[i] += product[lane / 4 + i / 2 * 8][lane % 4 * 2 + i % 2];
    }
  });
}

template <bool transposed>
uint4 load_fragments(const uint4* row) {
  struct Lane {
    uint16_t given[8], taken[8];
  } own{};
  emulator::check_shared(row, sizeof(uint4));
  std::memcpy(own.given, row, sizeof own.given);
  emulator::meet_warp(&own, [](void* const* lanes) {
    const auto lane_at = [&](uint32_t index) -> Lane& { return *static_cast<Lane*>(lanes[index]); };
    for (uint32_t lane = 0; lane < emulator::warp_size; ++lane) {
      for (uint32_t i = 0; i < 8; ++i) {
        const uint32_t first = i / 2 * 8, line = lane / 4, column = lane % 4 * 2 + i % 2;
        lane_at(lane).taken[i] = transposed ? lane_at(first + column).given[line] : lane_at(first + line).given[column];
      }
    }
  });
  return std::bit_cast<uint4>(own.taken);
}

inline void copy_async(uint4* to, const void* from, bool valid) { emulator::start_copy(to, valid ? from : nullptr); }
inline void close_copy_group() { emulator::close_copy_group(); }

template <int open>
void await_copy_groups() {
  emulator::land_copies(open);
}

}  // namespace tfx::detail::gpu
