#pragma once

#include <atomic>
#include <chrono>
#include <cstring>
#include <random>

#include "tfx/backend/cpu/cpu_ops.hpp"
#include "tfx/runtime/ceilings.hpp"

namespace tfx {

TFX_INLINE Ceilings measure_ceilings(ThreadPool& pool, std::string_view simd) {
  const detail::Kernels& kernels = detail::find_kernels(simd);
  const size_t parts = 16 * pool.size();
  // The best of a few runs of `work(part)`, which returns how much it did.
  const auto rate = [&](const auto& work) {
    double best = 0;
    for (int run = 0; run < 5; ++run) {
      std::atomic<size_t> done = 0;
      const auto start = std::chrono::steady_clock::now();
      pool.run(parts, [&](size_t begin, size_t end, size_t /*worker*/) {
        for (size_t part = begin; part < end; ++part) done += work(part);
      });
      best = std::max(best, static_cast<double>(done) /
                                std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    }
    return best;
  };

  const size_t part_bytes = detail::round_up((size_t{1} << 30) / parts, 4096);  // far more in all than any cache holds
  const detail::Pages memory(parts * part_bytes);
  std::memset(memory.data(), 1, memory.size());
  Ceilings ceilings;
  for (const size_t streams : {1U, 2U, 4U, 8U}) {
    ceilings.bytes_per_second = std::max(ceilings.bytes_per_second, rate([&](size_t part) {
                                           kernels.read_only({memory.data() + part * part_bytes, part_bytes}, streams);
                                           return part_bytes;
                                         }));
  }
  ceilings.products_per_second = rate([&](size_t /*part*/) { return kernels.multiply_only(500'000); });
  return ceilings;
}

TFX_INLINE double measure_bandwidth(const Device& device) {
  detail::Accelerator* accelerator = device.accelerator();
  if (accelerator == nullptr) throw Error(ErrorCode::invalid_argument, "`measure_ceilings` is for the CPU");
  std::vector<uint64_t> noise(size_t{1} << 17);      // Zeros can be faster to read than weights.
  std::ranges::generate(noise, std::mt19937_64(1));  // NOLINT(bugprone-random-generator-seed)
  const std::span<const std::byte> seed = std::as_bytes(std::span(noise));
  const Buffer memory(std::bit_floor(std::clamp(accelerator->free_bytes(), seed.size(), size_t{4} << 30)), device);
  accelerator->copy(seed.data(), memory.data(), seed.size());
  for (size_t size = seed.size(); size < memory.size(); size *= 2)
    accelerator->copy(memory.data(), memory.data() + size, size);

  std::chrono::duration<double> best = std::chrono::hours(1);
  for (int run = 0; run < 20; ++run) {
    const auto start = std::chrono::steady_clock::now();
    accelerator->read_only(memory.data(), memory.size());
    best = std::min<std::chrono::duration<double>>(best, std::chrono::steady_clock::now() - start);
  }
  return static_cast<double>(memory.size()) / best.count();
}

}  // namespace tfx
