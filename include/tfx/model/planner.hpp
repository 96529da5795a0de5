#pragma once

#include "tfx/backend/checks.hpp"
#include "tfx/backend/cpu/pack.hpp"
#include "tfx/backend/weight_store.hpp"
#include "tfx/core/pattern.hpp"
#include "tfx/model/placement.hpp"
#include "tfx/model/shares.hpp"

namespace tfx::detail {

/// The application of a `Placement` to one model, which decides where each matrix and state goes.
class Planner {
 public:
  /// How much of a model goes to the devices. Fitting lowers it until the model fits.
  struct Extent {
    size_t layers;         ///< as `Placement::layers`
    size_t expert_layers;  ///< how many of the last layers keep their experts on the device
    bool large_steps;      ///< whether steps are long, which streaming needs
  };

  /// `budgets` has the bytes that each device may use.
  Planner(const Inventory& inventory, const Placement& placement, std::span<const Device> devices,
          std::span<const size_t> budgets)
      : inventory_(&inventory),
        placement_(&placement),
        devices_(devices),
        budgets_(budgets),
        layers_(inventory.state_bytes.size()),
        with_head_(layers_ + (inventory.has_head ? 1 : 0)) {
    ruled_.resize(inventory.matrices.size() + layers_);
    for (const PlacementRule& rule : placement.rules) {
      const Pattern pattern(rule.pattern, 0, ErrorCode::invalid_argument, "the placement rule");
      // Whatever is not a matrix is on the CPU already.
      bool matched = !rule.on_device && std::ranges::any_of(inventory.tensors, [&](const std::string& name) {
        return pattern.occurs_in(name);
      });
      for (size_t part = 0; part < ruled_.size(); ++part) {
        if (!pattern.occurs_in(name_of(part))) continue;
        matched = true;
        if (ruled_[part] == nullptr) ruled_[part] = &rule;
      }
      if (!matched) unmatched_.push_back(rule.pattern);
    }
  }

  Extent as_asked() const {
    return {std::min(placement_->layers, with_head_), placement_->cpu_moe ? 0 : layers_, true};
  }

  /// The most that fits. A layer's other weights go before any experts, since every token reads them.
  std::optional<Extent> largest_within_budgets() const {
    const Extent asked = as_asked();
    std::vector<Extent> preferred{asked, {asked.layers, asked.expert_layers, false}};
    for (const bool large_steps : {true, false}) {
      for (size_t experts = asked.expert_layers; experts-- > 0;)
        preferred.push_back({asked.layers, experts, large_steps});
      for (size_t layers = asked.layers; layers-- > 0;) preferred.push_back({layers, 0, large_steps});
    }
    for (const Extent& extent : preferred) {
      const Plan plan = place(extent).plan;
      const bool holds_matrices = plan.on_device.weights > devices_.size() * inventory_->vector_bytes;
      if ((holds_matrices || plan.stream_threshold != SIZE_MAX) && is_within_budgets(plan)) return extent;
    }
    return std::nullopt;
  }

  /// Without an extent, all stays on the CPU.
  Placed place(const std::optional<Extent>& extent) const {
    Placed placed = place_on_host(extent);
    if (!extent) return placed;
    const std::vector<size_t> loads = layer_loads(*extent);
    std::vector<double> room;
    for (size_t i = 0; i < devices_.size(); ++i) {
      const bool has_state = i == 0 && placement_->split == Split::rows;
      const size_t taken = placed.plan.shares[i].memory.total() + (has_state ? resident_state(*extent) : 0);
      room.push_back(static_cast<double>(budgets_[i] > taken ? budgets_[i] - taken : 1));
    }
    const std::vector<double>& shares = placement_->shares.empty() ? room : placement_->shares;
    if (placement_->split == Split::rows)
      return spread(std::move(placed), *extent, std::vector<size_t>(with_head_), shares);
    Placed even = spread(placed, *extent, deal_by_shares(loads, shares), shares);
    if (is_within_budgets(even.plan) || !placement_->shares.empty()) return even;
    return spread(std::move(placed), *extent, deal_until_full(loads, room), shares);
  }

 private:
  /// Plans all but the devices' matrices and state.
  Placed place_on_host(const std::optional<Extent>& extent) const {
    Placed placed;
    Plan& plan = placed.plan;
    std::vector<size_t> streamed(layers_);
    bool host_experts = false;
    for (size_t part = 0; part < inventory_->matrices.size(); ++part) {
      const Inventory::Item& item = inventory_->matrices[part];
      const size_t count = item.matrix.count - (extent ? resident_count(part, *extent) : 0);
      const size_t bytes = count * packed_bytes(inventory_->host_lanes, item.matrix);
      plan.parts.push_back({item.name, bytes});
      plan.on_host.weights += bytes;
      if (item.layer) streamed.at(*item.layer) += round_up(bytes, WeightStore::alignment);
      host_experts |= item.is_experts() && bytes > 0;
    }
    for (const Inventory::Item& item : inventory_->matrices) {
      if (!extent || devices_read(item)) continue;
      if (item.layer) streamed[*item.layer] = 0;
      const std::string_view format = item.matrix.format.name();
      if (std::ranges::count(plan.host_only_formats, format) == 0) plan.host_only_formats.emplace_back(format);
    }
    for (size_t layer = 0; layer < layers_; ++layer) {
      const size_t bytes = extent && is_state_resident(layer, *extent) ? 0 : inventory_->state_bytes[layer];
      plan.parts.push_back({name_of(plan.parts.size()), bytes});
      plan.on_host.state += bytes;
    }

    const size_t stream_bytes = std::ranges::max(streamed);
    const bool large = extent && extent->large_steps;
    const bool streams = large && stream_bytes > 0 && placement_->stream_threshold != SIZE_MAX;
    // A streamed layer is copied once per step, so long steps spread its cost. An expert sees few of a step's rows.
    const size_t usual = host_experts && !extent ? inventory_->host_expert_batch : 512;
    const size_t suitable = streams ? (host_experts ? 4096 : 1024) : large && stream_bytes == 0 ? 2048 : usual;
    plan.batch = placement_->batch != 0 ? placement_->batch : inventory_->causal ? suitable : inventory_->context;
    plan.stream_threshold = streams ? placement_->stream_threshold : SIZE_MAX;
    plan.tokens = inventory_->tokens;
    plan.unmatched_rules = unmatched_;
    plan.on_host.weights += inventory_->vector_bytes;
    if (!extent) return placed;

    const size_t working =
        scratch_bytes(std::min(plan.batch, inventory_->causal ? inventory_->context : inventory_->tokens));
    for (const Device& device : devices_) {
      plan.device += (plan.shares.empty() ? "" : " + ") + device.name();
      plan.shares.push_back(
          {device.name(), {inventory_->vector_bytes, 0, working}, std::vector<size_t>(plan.parts.size())});
    }
    if (streams) plan.shares[0].memory.working += 2 * stream_bytes;
    return placed;
  }

  /// Adds the devices' matrices and state. `homes` has the device of each layer, and of the head.
  Placed spread(Placed placed, const Extent& extent, const std::vector<size_t>& homes,
                std::span<const double> shares) const {
    Plan& plan = placed.plan;
    const auto add = [&](size_t part, size_t device, size_t Plan::Memory::* kind, size_t bytes) {
      plan.shares[device].memory.*kind += bytes;
      plan.shares[device].part_bytes[part] = bytes;
      plan.parts[part].device_bytes += bytes;
    };
    for (size_t part = 0; part < inventory_->matrices.size(); ++part) {
      const Inventory::Item& item = inventory_->matrices[part];
      const Spread& own = placed.assignment.matrices.emplace_back(
          spread_of(part, resident_count(part, extent), homes[layer_of(item)], shares));
      for (size_t device = 0; device < devices_.size(); ++device) {
        Matrix shard = item.matrix;
        (own.by_rows ? shard.rows : shard.count) = own.counts[device];
        add(part, device, &Plan::Memory::weights, shard.count * packed_bytes(lanes_of(device), shard));
      }
      plan.shortlists |= item.name == "output.weight" && own.matrices() > 0 && devices_[0].accelerator()->shortlists();
    }
    for (size_t layer = 0; layer < layers_; ++layer) {
      const size_t part = inventory_->matrices.size() + layer, device = named_device(part).value_or(homes[layer]);
      const bool resident = is_state_resident(layer, extent);
      require(!resident || !devices_[device].accelerator()->is_remote(), "placement",
              "a device of another process cannot hold state");
      if (resident) add(part, device, &Plan::Memory::state, inventory_->state_bytes[layer]);
      placed.assignment.states.push_back(resident ? std::optional(device) : std::nullopt);
      placed.homes.push_back(among_last(layer, extent.layers, with_head_) ? std::optional(homes[layer]) : std::nullopt);
    }
    for (const Plan::Share& share : plan.shares) {
      plan.on_device.weights += share.memory.weights;
      plan.on_device.state += share.memory.state;
      plan.on_device.working += share.memory.working;
    }
    return placed;
  }

  /// Stacks of heads and routers are too small to be worth splitting.
  Spread spread_of(size_t part, size_t resident, size_t home, std::span<const double> shares) const {
    const Inventory::Item& item = inventory_->matrices[part];
    if (placement_->split == Split::rows && !named_device(part) && resident > 0) {
      if (item.is_experts()) return {divide(resident, 1, shares)};
      size_t strip = 0;
      for (size_t device = 0; device < devices_.size(); ++device)
        strip = std::max(strip, strip_panels * lanes_of(device));
      const bool splits =
          item.matrix.count == 1 && item.matrix.rows > strip && !item.name.ends_with("_gate_inp.weight");
      if (splits) return {divide(item.matrix.rows, strip, shares), true};
    }
    Spread whole{std::vector<size_t>(devices_.size())};
    whole.counts[named_device(part).value_or(home)] = resident;
    return whole;
  }

  /// The bytes that each layer, and the head, bring to the device that gets them.
  std::vector<size_t> layer_loads(const Extent& extent) const {
    std::vector<size_t> loads(with_head_);
    for (size_t part = 0; part < inventory_->matrices.size(); ++part) {
      const Inventory::Item& item = inventory_->matrices[part];
      if (named_device(part)) continue;
      loads[layer_of(item)] += resident_count(part, extent) * packed_bytes(lanes_of(0), item.matrix);
    }
    for (size_t layer = 0; layer < layers_; ++layer) {
      if (is_state_resident(layer, extent)) loads[layer] += inventory_->state_bytes[layer];
    }
    return loads;
  }

  size_t resident_state(const Extent& extent) const {
    size_t bytes = 0;
    for (size_t layer = 0; layer < layers_; ++layer) {
      if (is_state_resident(layer, extent)) bytes += inventory_->state_bytes[layer];
    }
    return bytes;
  }

  bool is_within_budgets(const Plan& plan) const {
    return std::ranges::equal(plan.shares, budgets_,
                              [](const Plan::Share& share, size_t budget) { return share.memory.total() <= budget; });
  }

  size_t lanes_of(size_t device) const { return devices_[device].accelerator()->lanes(); }
  size_t layer_of(const Inventory::Item& item) const { return item.layer.value_or(with_head_ - 1); }

  /// Whether a part goes to a device, given whether it would if no rule matched it.
  bool is_resident(size_t part, bool otherwise) const {
    return ruled_[part] != nullptr ? ruled_[part]->on_device : otherwise;
  }
  std::optional<size_t> named_device(size_t part) const {
    return is_resident(part, false) ? ruled_[part]->device : std::nullopt;
  }
  bool is_state_resident(size_t layer, const Extent& extent) const {
    return is_resident(inventory_->matrices.size() + layer, among_last(layer, extent.layers, with_head_));
  }

  static bool among_last(size_t index, size_t count, size_t all) { return index + count >= all; }

  /// The parts are the matrices and then the states.
  std::string name_of(size_t part) const {
    const size_t matrices = inventory_->matrices.size();
    return part < matrices ? inventory_->matrices[part].name
                           : fmt::format("blk.{}.state", inventory_->first_layer + part - matrices);
  }

  bool devices_read(const Inventory::Item& item) const {
    return std::ranges::all_of(devices_, [&](const Device& d) { return d.accelerator()->reads(item.matrix); });
  }

  size_t resident_count(size_t part, const Extent& extent) const {
    const Inventory::Item& item = inventory_->matrices[part];
    if (!devices_read(item)) return 0;
    const size_t layer = layer_of(item);
    const bool layer_resident = among_last(layer, extent.layers, with_head_);
    if (is_resident(part, layer_resident && (!item.is_experts() || among_last(layer, extent.expert_layers, layers_)))) {
      return item.matrix.count;
    }
    return item.is_experts() && layer_resident ? std::min(placement_->device_experts, item.matrix.count) : 0;
  }

  /// A layer holds each product's result about twice, raw and finished, beside a few copies of the stream. One matrix,
  /// or a slice of it, may be widened to F16.
  size_t scratch_bytes(size_t rows) const {
    constexpr size_t rows_of_logits = 8;
    std::vector<size_t> results(layers_);
    size_t logits = 0, widened = 0;
    for (const auto& [name, layer, matrix, uses] : inventory_->matrices) {
      (layer ? results[*layer] : logits) += uses * matrix.rows;
      widened = std::max(widened, std::min(widened_slice_bytes, matrix.rows * matrix.columns * sizeof(Half)));
    }
    return widened + sizeof(float) *
                         (rows * (2 * std::ranges::max(results) + 4 * inventory_->width) + 2 * rows_of_logits * logits);
  }

  const Inventory* inventory_;
  const Placement* placement_;
  std::span<const Device> devices_;
  std::span<const size_t> budgets_;
  size_t layers_, with_head_;
  std::vector<const PlacementRule*> ruled_;  // by part: the first rule that matches, or null
  std::vector<std::string> unmatched_;
};

}  // namespace tfx::detail
