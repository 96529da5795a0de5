#pragma once

#include <sched.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <numeric>
#include <string>
#include <thread>
#include <tuple>
#include <utility>

#include "tfx/core/cgroup.hpp"
#include "tfx/core/paths.hpp"
#include "tfx/core/topology.hpp"

namespace tfx::detail {

inline constexpr size_t max_cpus = 8192;  // the most that Linux can be built for

#ifdef CPU_COUNT
using CpuMask = std::array<cpu_set_t, max_cpus / CPU_SETSIZE>;
#endif

/// Reads a list such as "0-3,8", in ascending order. A missing file gives an empty list.
inline std::vector<size_t> read_number_list(const std::filesystem::path& path) {
  std::vector<size_t> numbers;
  std::ifstream in(path);
  for (size_t first = 0; in >> first; in.ignore()) {
    size_t last = first;
    if (in.peek() == '-') in.ignore() >> last;
    for (size_t number = first; number <= last && number < max_cpus; ++number) numbers.push_back(number);
  }
  return numbers;
}

inline std::vector<size_t> allowed_cpus() {
  std::vector<size_t> cpus;
#ifdef CPU_COUNT
  if (CpuMask mask{}; ::sched_getaffinity(0, sizeof mask, mask.data()) == 0) {
    for (size_t cpu = 0; cpu < max_cpus; ++cpu) {
      if (CPU_ISSET_S(cpu, sizeof mask, mask.data())) cpus.push_back(cpu);
    }
    return cpus;
  }
#endif
  cpus.resize(std::thread::hardware_concurrency());
  std::iota(cpus.begin(), cpus.end(), size_t{0});
  return cpus;
}

TFX_INLINE Topology Topology::of_this_thread() {
  Topology topology = read("/sys/devices", allowed_cpus());
  topology.quota = cgroup_limits().cpus;
  return topology;
}

TFX_INLINE Topology Topology::read(const std::filesystem::path& devices, std::span<const size_t> allowed) {
  const auto file = [&](const std::string& folder, size_t number, const char* name) {
    return inside(devices, folder + std::to_string(number) + name);
  };
  std::vector<int> node_of(max_cpus);
  for (const size_t node : read_number_list(inside(devices, "system/node/online"))) {
    for (const size_t cpu : read_number_list(file("system/node/node", node, "/cpulist"))) {
      node_of[cpu] = static_cast<int>(node);
    }
  }
  const std::vector<size_t> intel_efficiency_cpus = read_number_list(inside(devices, "cpu_atom/cpus"));

  Topology topology;
  std::vector<bool> unseen(max_cpus);
  for (const size_t cpu : allowed) unseen.at(cpu) = true;
  for (const size_t cpu : allowed) {
    if (!unseen[cpu]) continue;
    unseen[cpu] = false;
    Core& core = topology.cores.emplace_back(Core{{cpu}, node_of[cpu]});
    for (const size_t sibling : read_number_list(file("system/cpu/cpu", cpu, "/topology/thread_siblings_list"))) {
      if (unseen[sibling]) core.cpus.push_back(sibling);
      unseen[sibling] = false;
    }
    if (size_t capacity = 0; std::ifstream(file("system/cpu/cpu", cpu, "/cpu_capacity")) >> capacity && capacity > 0) {
      core.capacity = std::min(capacity, Core::full_capacity);
    }
    // Linux often gives no capacity for these. Their vector units are half as wide.
    if (core.capacity == Core::full_capacity && std::ranges::binary_search(intel_efficiency_cpus, cpu)) {
      core.capacity /= 2;
    }
  }
  if (topology.cores.empty()) return of_one_core();
  std::ranges::sort(topology.cores, {}, [](const Core& core) {
    return std::tuple(Core::full_capacity - core.capacity, core.node, core.cpus[0]);
  });
  return topology;
}

TFX_INLINE size_t Topology::default_threads() const {
  // Every loop waits for its slowest item. Under 40% of the best speed, as on Arm's in-order cores, that costs more
  // than the core adds.
  const auto helps = [&](const Core& core) { return 5 * core.capacity >= 2 * cores[0].capacity; };
  return std::min(static_cast<size_t>(std::ranges::count_if(cores, helps)), quota.value_or(SIZE_MAX));
}

TFX_INLINE std::vector<ThreadPlace> Topology::place(size_t threads, Pinning pinning) const {
  std::vector<ThreadPlace> places;
  // Divides some cores of one capacity among as many threads as are left, with at least a core for each.
  const auto spread_over = [&](std::span<const Core* const> group) {
    for (size_t i = 0, count = std::min(group.size(), threads - places.size()); i < count; ++i) {
      const size_t first = i * group.size() / count, end = (i + 1) * group.size() / count;
      ThreadPlace& place = places.emplace_back(ThreadPlace{.weight = group[first]->capacity});
      if (pinning == Pinning::none) continue;
      place.node = group[first]->node;
      const auto add = [&](const Core& core) {
        if (core.node == place.node) place.cpus.insert(place.cpus.end(), core.cpus.begin(), core.cpus.end());
      };
      if (pinning == Pinning::nodes) {
        for (const Core& core : cores) add(core);
      } else {
        for (const Core* core : group.subspan(first, end - first)) add(*core);
      }
    }
  };

  size_t most_siblings = 1;
  for (const Core& core : cores) most_siblings = std::max(most_siblings, core.cpus.size());
  for (size_t sibling = 0; places.size() < threads; sibling = (sibling + 1) % most_siblings) {
    std::vector<const Core*> group;
    for (const Core& core : cores) {
      if (!group.empty() && group[0]->capacity != core.capacity) spread_over(std::exchange(group, {}));
      if (sibling < core.cpus.size()) group.push_back(&core);
    }
    spread_over(group);
  }
  std::ranges::sort(places, {},
                    [](const ThreadPlace& place) { return std::pair(place.node, Core::full_capacity - place.weight); });
  return places;
}

TFX_INLINE void pin_this_thread([[maybe_unused]] std::span<const size_t> cpus) {
#ifdef CPU_COUNT
  CpuMask mask{};
  for (const size_t cpu : cpus) CPU_SET_S(cpu, sizeof mask, mask.data());
  if (!cpus.empty()) ::sched_setaffinity(0, sizeof mask, mask.data());
#endif
}

TFX_INLINE size_t current_cpu() {
#ifdef CPU_COUNT
  return static_cast<size_t>(::sched_getcpu());
#else
  return SIZE_MAX;
#endif
}

}  // namespace tfx::detail
