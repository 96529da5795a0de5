#include "cli/devices.hpp"

#include <charconv>
#include <set>

#include "cli/files.hpp"

#ifdef TFX_HAVE_CUDA
#include <tfx/backend/cuda/cuda.hpp>
#endif

namespace cli {
namespace {

tfx::Device open_gpu() {
#ifdef TFX_HAVE_CUDA
  return tfx::cuda::open();
#else
  throw tfx::Error(tfx::ErrorCode::no_device, "this build has no CUDA support; build the preset 'cuda'");
#endif
}

/// Parts that differ only in their layer, and are on the same side.
struct PartGroup {
  std::string name;  // without "blk.N."
  std::string_view side;
  std::set<size_t> layers{};
  size_t bytes = 0;
};

std::vector<PartGroup> group_parts(const tfx::Plan& plan) {
  std::vector<PartGroup> groups;
  for (const auto& [name, host_bytes, device_bytes] : plan.parts) {
    size_t layer = 0;
    const char* end = name.starts_with("blk.") ? std::from_chars(&name[4], &name[name.size()], layer).ptr : nullptr;
    const bool layered = end != nullptr && *end == '.';
    for (const auto& [side, bytes] : {std::pair("CUDA", device_bytes), std::pair("CPU", host_bytes)}) {
      if (bytes == 0) continue;
      const PartGroup wanted{layered ? end + 1 : name, side};
      auto group = std::ranges::find_if(
          groups, [&](const PartGroup& other) { return other.name == wanted.name && other.side == wanted.side; });
      if (group == groups.end()) group = groups.insert(group, wanted);
      if (layered) group->layers.insert(layer);
      group->bytes += bytes;
    }
  }
  std::ranges::stable_sort(groups, std::greater{}, &PartGroup::side);
  return groups;
}

}  // namespace

tfx::Placement with_device(tfx::Placement placement, std::string name) {
  const bool expects_gpu = !name.empty() || placement.memory != 0 || placement.cpu_moe || !placement.rules.empty();
  const bool needs_gpu = (placement.layers != SIZE_MAX && placement.layers > 0) || placement.device_experts > 0 ||
                         std::ranges::any_of(placement.rules, &tfx::PlacementRule::on_device);
  if (name.empty())
    name = needs_gpu && placement.memory == 0 ? "cuda" : !needs_gpu && placement.layers == 0 ? "cpu" : "auto";
  placement.fit = name == "auto";
  if (name == "cpu") return placement;
  try {
    placement.device = open_gpu();
  } catch (const tfx::Error& error) {
    if (!placement.fit) throw;
    if (expects_gpu) fmt::print(stderr, "[running on the CPU: {}]\n", error.what());
  }
  return placement;
}

void report_placement(const tfx::Placement& placement, const tfx::Plan& plan) {
  for (const std::string& pattern : plan.unmatched_rules) {
    fmt::print(stderr, "warning: the placement rule '{}' matches nothing that it can place\n", pattern);
  }
  if (!placement.fit || placement.device.is_cpu()) return;
  if (plan.device.empty()) {
    fmt::print(stderr, "[running on the CPU: no part of the model fits {}]\n", placement.device.name());
  } else {
    fmt::print(stderr, "[weights: {} on {}, {} on the CPU]\n", format_bytes(plan.on_device.weights), plan.device,
               format_bytes(plan.on_host.weights));
  }
}

void print_plan(const tfx::Plan& plan) {
  const auto memory = [&](const tfx::Plan::Memory& side) {
    return fmt::format("{} bytes: {} of weights, {} of state for {} tokens", side.total(), format_bytes(side.weights),
                       format_bytes(side.state), plan.tokens);
  };
  print_field("CPU", memory(plan.on_host));
  if (plan.device.empty()) return;
  print_field("CUDA", fmt::format("{}, {} to work in", memory(plan.on_device), format_bytes(plan.on_device.working)));
  print_field("steps",
              fmt::format("up to {} tokens", plan.batch) +
                  (plan.stream_threshold == SIZE_MAX
                       ? ""
                       : fmt::format("; from {} on, the CPU's layers stream through the GPU", plan.stream_threshold)));
  for (const PartGroup& group : group_parts(plan)) {
    print_field(fmt::format("on {}", group.side),
                fmt::format("{:>10}  {}{}", format_bytes(group.bytes), group.name,
                            group.layers.empty() ? "" : " of layers " + format_ranges(group.layers)));
  }
}

std::string describe_rank(const tfx::ModelInfo::Rank& rank) {
  return fmt::format("layers {}-{}, {} of weights, on {}", rank.first_layer, rank.end_layer - 1,
                     format_bytes(rank.weight_bytes), rank.device.empty() ? "the CPU" : rank.device);
}

}  // namespace cli
