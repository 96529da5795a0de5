#pragma once

// How much of the devices' spare memory goes to an `ExpertCache`.

#include <map>

#include "tfx/backend/cpu/pack.hpp"
#include "tfx/model/placement.hpp"

namespace tfx::detail {

/// Lists, by layer, the stacks of experts that are at least partly on the host and that this device could take over.
inline std::map<size_t, std::vector<size_t>> cacheable_stacks(const Placed& placed, const Inventory& inventory,
                                                              size_t index, const Accelerator& device) {
  std::map<size_t, std::vector<size_t>> layers;
  for (size_t part = 0; part < inventory.matrices.size(); ++part) {
    const Inventory::Item& item = inventory.matrices[part];
    const bool is_here = item.is_experts() && item.layer && placed.homes[*item.layer] == index;
    if (is_here && placed.plan.parts[part].host_bytes > 0) layers[*item.layer].push_back(part);
  }
  const auto experts_of = [&](size_t part) {
    return std::pair(inventory.matrices[part].matrix.count, placed.assignment.matrices[part].matrices());
  };
  std::erase_if(layers, [&](const auto& layer) {
    return std::ranges::any_of(layer.second, [&](size_t part) {
      return !device.reads(inventory.matrices[part].matrix) || experts_of(part) != experts_of(layer.second[0]);
    });
  });
  return layers;
}

/// Gives each layer of a device the same number of slots. The plan must be within the budgets.
inline void add_hot_experts(Placed& placed, const Inventory& inventory, const Placement& placement,
                            std::span<const size_t> budgets) {
  constexpr size_t long_sequence = 32768;
  const bool takes_spare = placement.hot_experts == Placement::spare_memory;
  for (size_t index = 0; index < placed.plan.shares.size(); ++index) {
    const Accelerator& device = *devices_of(placement)[index].accelerator();
    Plan::Memory& memory = placed.plan.shares[index].memory;
    const auto layers = cacheable_stacks(placed, inventory, index, device);
    const auto expert_bytes = [&](size_t part) {
      return packed_bytes(device.lanes(), inventory.matrices[part].matrix);
    };
    size_t slot_bytes = 0;
    for (const auto& [layer, parts] : layers) {
      for (const size_t part : parts) slot_bytes += expert_bytes(part);
    }
    if (slot_bytes == 0) continue;

    // A sequence may outgrow the tokens that the plan counts.
    const size_t growth = memory.state * (ceil_div(std::min(inventory.context, long_sequence), inventory.tokens) - 1);
    const size_t spare = budgets[index] - memory.total();
    const size_t bytes = takes_spare ? (spare - std::min(spare, growth)) / 2 : std::min(spare, placement.hot_experts);
    for (const auto& [layer, parts] : layers) {
      for (const size_t part : parts) {
        Spread& spread = placed.assignment.matrices[part];
        const size_t experts = inventory.matrices[part].matrix.count;
        // A few slots would be hit too seldom to pay for their launches.
        if (takes_spare && 16 * (bytes / slot_bytes) < experts) continue;
        spread.cache_device = index;
        spread.cache_slots = std::min(bytes / slot_bytes, experts - spread.matrices());
        memory.hot_experts += spread.cache_slots * expert_bytes(part);
      }
    }
    placed.plan.on_device.hot_experts += memory.hot_experts;
  }
}

}  // namespace tfx::detail
