#pragma once

#include <unistd.h>

#ifdef __linux__
#include <sys/syscall.h>
#endif

#include <array>

#include "tfx/core/numa.hpp"

namespace tfx::detail {

TFX_INLINE void prefer_node([[maybe_unused]] std::span<std::byte> bytes, [[maybe_unused]] int id) {
#ifdef SYS_mbind
  constexpr size_t max_nodes = 1024;
  constexpr long preferred = 1;  // MPOL_PREFERRED
  const auto node = static_cast<size_t>(id);
  if (node >= max_nodes) return;
  std::array<uint64_t, max_nodes / 64> mask{};
  mask[node / 64] = uint64_t{1} << node % 64;
  // A page that two ranges share goes with the second.
  const auto page = static_cast<uintptr_t>(::sysconf(_SC_PAGESIZE));
  const auto address = reinterpret_cast<uintptr_t>(bytes.data());
  const uintptr_t begin = address / page * page, end = (address + bytes.size()) / page * page;
  ::syscall(SYS_mbind, begin, end - begin, preferred, mask.data(), max_nodes + 1, 0L);
#endif
}

}  // namespace tfx::detail
