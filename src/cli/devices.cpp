#include "cli/devices.hpp"

#include <charconv>
#include <numeric>
#include <set>

#include "cli/files.hpp"

#ifdef TFX_HAVE_CUDA
#include <tfx/backend/cuda/cuda.hpp>
#endif

namespace cli {
namespace {

#ifdef TFX_HAVE_CUDA
size_t gpu_count() { return tfx::cuda::count(); }
tfx::Device open_gpu(size_t index, bool experimental) {
  return tfx::cuda::open(index, experimental ? tfx::cuda::Kernels::experimental : tfx::cuda::Kernels::measured);
}
#else
size_t gpu_count() { return 0; }
tfx::Device open_gpu(size_t /*index*/, bool /*experimental*/) {
  throw tfx::Error(tfx::ErrorCode::no_device, "this build has no CUDA support; build the preset 'cuda'");
}
#endif

/// Lists the first GPU, all of them, or as many as there are shares. Those that only rules name get a share of 0.
std::vector<size_t> implied_gpus(tfx::Placement& placement, bool takes_all) {
  const size_t sharing = !placement.shares.empty() ? placement.shares.size() : takes_all ? gpu_count() : 1;
  size_t count = std::max<size_t>(sharing, 1);
  for (const tfx::PlacementRule& rule : placement.rules) {
    count = std::max(count, std::min(rule.device.value_or(0), gpu_count()) + 1);
  }
  if (count > sharing) {
    placement.shares.resize(std::max<size_t>(sharing, 1), 1);
    placement.shares.resize(count, 0);
  }
  std::vector<size_t> indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  return indices;
}

/// The label of a plan's device.
std::string side_of(const tfx::Plan& plan, size_t share) {
  return plan.shares.size() == 1 ? "CUDA" : fmt::format("CUDA{}", share);
}

/// Parts that differ only in their layer, and are on the same side.
struct PartGroup {
  std::string name;  // without "blk.N."
  std::string side;
  std::set<size_t> layers{};
  size_t bytes = 0;
};

std::vector<PartGroup> group_parts(const tfx::Plan& plan) {
  std::vector<PartGroup> groups;
  for (size_t part = 0; part < plan.parts.size(); ++part) {
    const std::string& name = plan.parts[part].name;
    size_t layer = 0;
    const char* end = name.starts_with("blk.") ? std::from_chars(&name[4], &name[name.size()], layer).ptr : nullptr;
    const bool layered = end != nullptr && *end == '.';
    for (size_t share = 0; share <= plan.shares.size(); ++share) {
      const bool is_host = share == plan.shares.size();
      const size_t bytes = is_host ? plan.parts[part].host_bytes : plan.shares[share].part_bytes[part];
      if (bytes == 0) continue;
      const PartGroup wanted{layered ? end + 1 : name, is_host ? "CPU" : side_of(plan, share)};
      auto group = std::ranges::find_if(
          groups, [&](const PartGroup& other) { return other.name == wanted.name && other.side == wanted.side; });
      if (group == groups.end()) group = groups.insert(group, wanted);
      if (layered) group->layers.insert(layer);
      group->bytes += bytes;
    }
  }
  std::ranges::stable_sort(groups, {},
                           [](const PartGroup& group) { return std::pair(group.side == "CPU", group.side); });
  return groups;
}

}  // namespace

std::optional<std::vector<size_t>> gpu_indices(std::string_view names) {
  std::vector<size_t> indices;
  for (std::string_view separator = "cuda"; !names.empty(); separator = ",cuda") {
    if (!names.starts_with(separator)) return std::nullopt;
    const auto [end, error] =
        std::from_chars(names.data() + separator.size(), names.data() + names.size(), indices.emplace_back());
    if (error != std::errc{} || std::ranges::count(indices, indices.back()) > 1) return std::nullopt;
    names.remove_prefix(static_cast<size_t>(end - names.data()));
  }
  return indices.empty() ? std::nullopt : std::optional(indices);
}

tfx::Placement with_devices(tfx::Placement placement, const DeviceArguments& devices) {
  std::string name = devices.names;
  const bool expects_gpu = !name.empty() || placement.memory != 0 || placement.cpu_moe || !placement.rules.empty();
  const bool needs_gpu = (placement.layers != SIZE_MAX && placement.layers > 0) || placement.device_experts > 0 ||
                         devices.takes_all || !placement.shares.empty() || placement.split != tfx::Split::layers ||
                         std::ranges::any_of(placement.rules, &tfx::PlacementRule::on_device);
  if (name.empty())
    name = needs_gpu && placement.memory == 0 ? "cuda" : !needs_gpu && placement.layers == 0 ? "cpu" : "auto";
  placement.fit = name == "auto";
  if (name == "cpu") return placement;
  try {
    std::vector<tfx::Device> opened;
    const std::optional<std::vector<size_t>> listed = gpu_indices(name);
    for (const size_t index : listed ? *listed : implied_gpus(placement, devices.takes_all)) {
      opened.push_back(open_gpu(index, devices.experimental));
    }
    placement.device = opened[0];
    placement.more_devices.assign(opened.begin() + 1, opened.end());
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
  for (size_t i = 0; i < plan.shares.size(); ++i) {
    const tfx::Plan::Memory& own = plan.shares[i].memory;
    print_field(side_of(plan, i),
                fmt::format("{}, {} to work in{}", memory(own), format_bytes(own.working),
                            own.hot_experts > 0 ? ", " + format_bytes(own.hot_experts) + " of hot experts" : ""));
  }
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
