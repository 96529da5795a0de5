#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <vector>

#include "tfx/core/config.hpp"
#include "tfx/core/pinning.hpp"

namespace tfx::detail {

/// A physical core.
struct Core {
  static constexpr size_t full_capacity = 1024;

  std::vector<size_t> cpus;         ///< Its hyperthreads that are in the affinity mask.
  int node = 0;                     ///< The system's number for its NUMA node.
  size_t capacity = full_capacity;  ///< Its speed, on Linux's scale.
};

/// The place of one of a pool's threads.
struct ThreadPlace {
  int node = 0;                         ///< It is 0 for all threads if they are not pinned.
  size_t weight = Core::full_capacity;  ///< The capacity of its cores.
  std::vector<size_t> cpus{};           ///< Where it may run; empty means anywhere.
};

/// The cores that a thread may use.
struct Topology {
  /// Describes this machine, within the calling thread's affinity mask and its cgroup's quota.
  static Topology of_this_thread();
  static Topology of_one_core() { return {std::vector{Core{{0}}}}; }
  /// Describes the CPUs `allowed`, from a folder like /sys/devices. Where files are missing, each CPU is a core of full
  /// capacity on node 0.
  static Topology read(const std::filesystem::path& devices, std::span<const size_t> allowed);

  /// One thread for each core, but none for those that are too slow to help, and no more than the quota.
  size_t default_threads() const;

  /// Returns a place for each thread, with those of a node together. Threads take the fastest cores first, spread
  /// evenly over the nodes, and take a core's second hyperthread only when every core has one.
  std::vector<ThreadPlace> place(size_t threads, Pinning pinning) const;

  std::vector<Core> cores;        ///< Fastest first, and then by node. Never empty.
  std::optional<size_t> quota{};  ///< In CPUs.
};

/// Keeps the calling thread to these CPUs, if there are any and the system agrees.
void pin_this_thread(std::span<const size_t> cpus);

/// The CPU that the calling thread is on, or `SIZE_MAX` if the system does not say.
size_t current_cpu();

}  // namespace tfx::detail

#ifndef TFX_COMPILED
#include "tfx/core/topology-inl.hpp"
#endif
