#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tfx/backend/device.hpp"
#include "tfx/policy/inventory.hpp"

namespace tfx {

/// A rule that sends the matrices whose names contain a match of `pattern`, a regular expression, to the device or to
/// the CPU.
struct PlacementRule {
  std::string pattern;
  bool on_device = false;
  /// Which of several devices, counting `Placement::device` as 0. Without it, they share the matrix as they would
  /// anyway.
  std::optional<size_t> device{};

  bool operator==(const PlacementRule&) const = default;
};

/// Reads `PATTERN=DEVICE` rules that are separated by commas or line ends, where a device is CPU, CUDA, or CUDA0, CUDA1
/// and so on. Blank lines, and lines that start with `#`, are skipped.
std::vector<PlacementRule> parse_placement_rules(std::string_view text);

/// How several devices share what the CPU does not keep.
enum class Split : uint8_t {
  layers,  ///< Each has some whole layers, with their state. They take turns.
  rows,    ///< Each has some rows of every matrix, and some of every layer's experts. The first has the state.
};

/// How to share a model between the CPU and devices. A matrix follows the first of `rules` that matches its name, then
/// `cpu_moe`, then `layers`. The cache or recurrent state of layer N is placed likewise, under the name "blk.N.state".
struct Placement {
  Device device{};
  /// How many of the last layers go to the device. The head counts as one.
  size_t layers = SIZE_MAX;
  /// Keeps the routed experts on the CPU.
  bool cpu_moe = false;
  /// Of each stack of experts that stays on the CPU, this many go to the device all the same.
  size_t device_experts = 0;
  std::vector<PlacementRule> rules{};
  /// Moves experts, and then layers, to the CPU until the rest fits. Otherwise a model that does not fit is an error.
  bool fit = false;
  /// The memory to stay within on each device, in bytes; 0 means all that is free.
  size_t memory = 0;
  /// In steps of this many rows or more, the CPU's layers stream through the device. SIZE_MAX means never.
  size_t stream_threshold = 256;
  /// The most rows in a step, unless a session says otherwise; 0 means what suits the placement, or the context
  /// if the model is not causal.
  size_t batch = 0;

  /// The devices after the first, up to 16 in all.
  std::vector<Device> more_devices{};
  Split split = Split::layers;
  /// Each device's share, in any unit. Without them, the shares follow the free memory.
  std::vector<double> shares{};

  /// The bytes of each device that hold copies of the most used of the CPU's experts, as far as they are spare.
  size_t hot_experts = 0;
  /// As `hot_experts`, this takes half of what is spare.
  static constexpr size_t spare_memory = SIZE_MAX;
};

/// Where a model's parts are, and what they take there.
struct Plan {
  /// A matrix, a stack or a layer's state.
  struct Part {
    std::string name;
    size_t host_bytes = 0, device_bytes = 0;
  };

  /// The bytes that a model takes on the host or on a device.
  struct Memory {
    size_t weights = 0;
    size_t state = 0;    ///< of one sequence of `tokens`
    size_t working = 0;  ///< on a device: an estimate for one engine's steps of `batch` rows, and its streamed layers

    size_t hot_experts = 0;  ///< on a device: copies of the CPU's experts

    /// The sum of them all.
    size_t total() const { return weights + state + working + hot_experts; }
  };

  /// What one of the model's devices has.
  struct Share {
    std::string device;
    Memory memory{};
    std::vector<size_t> part_bytes{};  ///< for each of `parts`
  };

  std::string device;         ///< the names of its devices; empty if the model is on the CPU alone
  Memory on_host, on_device;  ///< The second is the sum over `shares`.
  std::vector<Share> shares;
  std::vector<Part> parts;
  /// What is set aside for a sequence: the context, or at most 4096 if none was asked for. A longer one takes more.
  size_t tokens = 0;
  size_t batch = 0;
  size_t stream_threshold = SIZE_MAX;
  /// The patterns that match nothing which they could place.
  std::vector<std::string> unmatched_rules;
  /// The model's formats that the device cannot read. Their matrices stay on the CPU, whatever the placement says.
  std::vector<std::string> host_only_formats;
  /// Whether a generation has the device pick the best logits of a step, where its sampling needs no others.
  bool shortlists = false;
};

namespace detail {

struct Placed {
  Plan plan;
  Assignment assignment;
  std::vector<std::optional<size_t>> homes;  ///< for each layer, the device that runs it
};

/// Lists a placement's devices. The CPU is not one.
std::vector<Device> devices_of(const Placement& placement);

Placed place(const Inventory& inventory, const Placement& placement);

}  // namespace detail
}  // namespace tfx

#ifndef TFX_COMPILED
#include "tfx/model/placement-inl.hpp"
#endif
