#pragma once

#include "tfx/backend/cpu/pack.hpp"
#include "tfx/backend/weight_store.hpp"
#include "tfx/core/pattern.hpp"
#include "tfx/model/placement.hpp"

namespace tfx::detail {

/// The application of a `Placement` to one model, which decides where each matrix and state goes.
class Planner {
 public:
  /// How much of a model goes to the device. Fitting lowers it until the model fits.
  struct Extent {
    size_t layers;         ///< as `Placement::layers`
    size_t expert_layers;  ///< how many of the last layers keep their experts on the device
    bool large_steps;      ///< whether steps are long, which streaming needs
  };

  Planner(const Inventory& inventory, const Placement& placement)
      : inventory_(&inventory),
        placement_(&placement),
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
        if (!ruled_[part]) ruled_[part] = rule.on_device;
      }
      if (!matched) unmatched_.push_back(rule.pattern);
    }
  }

  Extent as_asked() const {
    return {std::min(placement_->layers, with_head_), placement_->cpu_moe ? 0 : layers_, true};
  }

  /// The most that fits. A layer's other weights go before any experts, since every token reads them.
  std::optional<Extent> largest_within(size_t budget) const {
    const Extent asked = as_asked();
    std::vector<Extent> preferred{asked, {asked.layers, asked.expert_layers, false}};
    for (const bool large_steps : {true, false}) {
      for (size_t experts = asked.expert_layers; experts-- > 0;)
        preferred.push_back({asked.layers, experts, large_steps});
      for (size_t layers = asked.layers; layers-- > 0;) preferred.push_back({layers, 0, large_steps});
    }
    for (const Extent& extent : preferred) {
      const Plan plan = place(extent).plan;
      const bool idle = plan.on_device.weights == inventory_->vector_bytes && plan.stream_threshold == SIZE_MAX;
      if (!idle && plan.on_device.total() <= budget) return extent;
    }
    return std::nullopt;
  }

  /// Without an extent, all stays on the CPU.
  Placed place(const std::optional<Extent>& extent) const {
    Placed placed;
    Plan& plan = placed.plan;
    std::vector<size_t> streamed(layers_);
    bool host_experts = false;
    for (size_t part = 0; part < inventory_->matrices.size(); ++part) {
      const Inventory::Item& item = inventory_->matrices[part];
      const size_t resident = extent ? resident_count(part, *extent) : 0;
      const Plan::Part& added = plan.parts.emplace_back(Plan::Part{
          item.name, (item.matrix.count - resident) * packed_bytes(inventory_->host_lanes, item.matrix),
          resident == 0 ? 0 : resident * packed_bytes(placement_->device.accelerator()->lanes(), item.matrix)});
      plan.on_host.weights += added.host_bytes;
      plan.on_device.weights += added.device_bytes;
      if (item.layer) streamed.at(*item.layer) += round_up(added.host_bytes, WeightStore::alignment);
      host_experts |= item.is_experts() && added.host_bytes > 0;
      placed.assignment.matrices.push_back(resident);
    }
    for (const Inventory::Item& item : inventory_->matrices) {
      if (!extent || device_reads(item)) continue;
      if (item.layer) streamed[*item.layer] = 0;
      const std::string_view format = item.matrix.format.name();
      if (std::ranges::count(plan.host_only_formats, format) == 0) plan.host_only_formats.emplace_back(format);
    }
    for (size_t layer = 0; layer < layers_; ++layer) {
      const size_t part = inventory_->matrices.size() + layer, bytes = inventory_->state_bytes[layer];
      const bool resident = extent && ruled_[part].value_or(among_last(layer, extent->layers, with_head_));
      plan.parts.push_back({name_of(part), resident ? 0 : bytes, resident ? bytes : 0});
      (resident ? plan.on_device : plan.on_host).state += bytes;
      placed.assignment.states.push_back(resident);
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
    plan.device = placement_->device.name();
    plan.on_device.weights += inventory_->vector_bytes;
    plan.on_device.working =
        scratch_bytes(std::min(plan.batch, inventory_->causal ? inventory_->context : inventory_->tokens)) +
        (streams ? 2 * stream_bytes : 0);
    return placed;
  }

 private:
  static bool among_last(size_t index, size_t count, size_t all) { return index + count >= all; }

  /// The parts are the matrices and then the states.
  std::string name_of(size_t part) const {
    const size_t matrices = inventory_->matrices.size();
    return part < matrices ? inventory_->matrices[part].name
                           : fmt::format("blk.{}.state", inventory_->first_layer + part - matrices);
  }

  bool device_reads(const Inventory::Item& item) const {
    return placement_->device.accelerator()->reads(item.matrix.format);
  }

  size_t resident_count(size_t part, const Extent& extent) const {
    const Inventory::Item& item = inventory_->matrices[part];
    if (!device_reads(item)) return 0;
    const size_t layer = item.layer.value_or(with_head_ - 1);
    const bool layer_resident = among_last(layer, extent.layers, with_head_);
    if (ruled_[part].value_or(layer_resident &&
                              (!item.is_experts() || among_last(layer, extent.expert_layers, layers_)))) {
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
  size_t layers_, with_head_;
  std::vector<std::optional<bool>> ruled_;  // by part: what the first rule that matches says
  std::vector<std::string> unmatched_;
};

}  // namespace tfx::detail
