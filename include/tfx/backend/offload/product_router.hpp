#pragma once

#include "tfx/backend/offload/device_products.hpp"

namespace tfx::detail {

/// Shares a product between the host and the devices, by where its weights are. The operands have been checked.
class ProductRouter {
 public:
  ProductRouter(DeviceList& devices, KernelRouter& kernels, Ops& host)
      : devices_(&devices), kernels_(&kernels), host_(&host), products_(devices, kernels) {}

  void project(Input in, std::span<const Projection> projections) {
    if (std::ranges::any_of(projections, [&](const Projection& p) { return overlap(in.rows, p.out.rows); })) {
      in.rows = copy_of(in.rows);
    }
    on_device_.clear();
    for (const Projection& projection : projections) {
      const std::optional<Linear> linear = reachable(*projection.linear);
      if (linear) on_device_.push_back({*linear, {}, projection.activation, projection.out});
    }
    products_.project(in, on_device_);

    on_host_.clear();
    for (const Projection& projection : projections) {
      if (!needs_host(projection.linear->weight)) continue;
      on_host_.push_back(projection);
      devices_->to_host(projection.out.rows, access_of(projection.out));
    }
    if (on_host_.empty()) return;
    devices_->fetch({{in.rows, Access::read}});
    host_->project(in, on_host_);
  }

  void project_gated(Input in, const Linear& gate, const Linear& up, const Elementwise& activation, Rows out) {
    const std::optional<Linear> device_gate = reachable(gate), device_up = reachable(up);
    if (!device_gate && !device_up) {
      devices_->fetch({{in.rows, Access::read}, {out, Access::overwrite}});
      host_->project_gated(in, gate, up, activation, out);
    } else if (device_gate && device_up && alike(device_gate->weight, device_up->weight) && !activation.needs_host()) {
      products_.project(in, std::array{DeviceProduct{*device_gate, device_up, activation, out}});
    } else {
      const Rows gates = devices_->temporary(out.count, out.width);
      project(in, std::array{Projection{&gate, gates}, Projection{&up, out}});
      kernels_->run(op::Gate{activation, gates, out});
    }
  }

  void project_heads(Rows in, const Matrix& stack, Rows out) {
    if (const std::optional<Linear> linear = reachable({stack})) {
      products_.project(in, std::array{DeviceProduct{*linear, {}, {}, out}}, Selection{});
    } else {
      devices_->fetch({{in, Access::read}, {out, Access::overwrite}});
      host_->project_heads(in, stack, out);
    }
  }

  void project_experts(Rows in, const Routing& routing, const Linear& stack, Rows out) {
    if (stack.weight.device.count > 0) products_.select(in, routing, {stack, {}, {}, out});
    if (const std::optional<Linear> copy = streamed(stack)) products_.select(in, routing, {*copy, {}, {}, out});
    if (!needs_host(stack.weight)) return;
    const std::optional<Linear> hot = cache().find(stack);
    if (hot) products_.select(in, routing, {*hot, {}, {}, out}, hot->weight.host.slots);
    devices_->fetch({{in, Access::read}, {routing.choices, Access::read}, {out, Access::update}});
    cache().count(stack.weight, routing);
    host_->project_experts(in, routing, hot.value_or(stack), out);
  }

  void announce_experts(Rows in, const Routing& routing, const Experts& experts) {
    if (!needs_host(experts.gate.weight) && !needs_host(experts.up.weight)) return;
    devices_->to_host(in, Access::read);
    devices_->to_host(routing.choices, Access::read);
    devices_->submit();
  }

  void mix_experts(Input in, const Routing& routing, const Experts& experts, Output out) {
    const Matrix &gate = experts.gate.weight, &up = experts.up.weight, &down = experts.down.weight;
    const bool on_host = needs_host(gate) && needs_host(up) && needs_host(down);
    const std::optional<Experts> hot = on_host ? cache().find(experts) : std::nullopt;
    const bool on_device = down.device.count > 0 || !on_host || hot;
    if (!alike(gate, down) || !alike(up, down) || (on_device && experts.activation.needs_host())) {
      return mix_stack_by_stack(in, routing, experts, out);
    }

    // The host gets its inputs first, so that it works while the device does.
    if (on_device && overlap(in.rows, out.rows)) in.rows = copy_of(in.rows);
    announce_experts(in.rows, routing, experts);
    if (down.device.count > 0) products_.mix(in, routing, experts, out);
    if (down.host.count == 0) return;
    if (!on_host) {
      const Experts copies{*streamed(experts.gate), *streamed(experts.up), *streamed(experts.down), experts.activation};
      return products_.mix(in, routing, copies, out);
    }
    if (hot) products_.mix(in, routing, *hot, out, hot->down.weight.host.slots);
    DeviceContext* holder = devices_->holding(out.rows);
    const Output own = holder != nullptr ? Output(devices_->temporary(out.rows.count, out.rows.width)) : out;
    devices_->fetch({{own.rows, access_of(own)}});
    devices_->submit();
    cache().count(down, routing);
    host_->mix_experts(in, routing, hot.value_or(experts), own);
    if (holder != nullptr) kernels_->run_on(*holder, op::Copy{own.rows, out});
  }

 private:
  static bool overlap(Region a, Region b) {
    const auto precedes = [](std::span<std::byte> first, std::span<std::byte> second) {
      return !std::less{}(second.data(), first.data() + first.size());
    };
    return !precedes(a.extent(), b.extent()) && !precedes(b.extent(), a.extent());
  }

  static bool alike(const Matrix& a, const Matrix& b) { return DeviceProducts::alike(a, b); }

  ExpertCache& cache() const { return devices_->weights().expert_cache(); }

  Rows copy_of(Rows rows) {
    const Rows kept = devices_->temporary(rows.count, rows.width);
    kernels_->run(op::Copy{rows, kept});
    return kept;
  }

  bool needs_host(const Matrix& matrix) const { return matrix.host.count > 0 && !devices_->stream().find(matrix); }

  /// The layer with its host shard on a device, if that has been copied there for this step.
  std::optional<Linear> streamed(const Linear& linear) const {
    const std::optional<Matrix> copy = devices_->stream().find(linear.weight);
    return copy ? std::optional(Linear{*copy, linear.bias}) : std::nullopt;
  }

  /// For a matrix that is in one place: the layer as a device can read it now, if any can.
  std::optional<Linear> reachable(const Linear& linear) const {
    return linear.weight.host.count == 0 ? linear : streamed(linear);
  }

  /// This is for stacks that are not placed alike, and for activations that only the host can compute.
  void mix_stack_by_stack(Input in, const Routing& routing, const Experts& experts, Output out) {
    if (in.norm != nullptr) {
      const Rows normed = devices_->temporary(in.rows.count, in.rows.width);
      kernels_->run(op::Normalize{*in.norm, in.rows, normed});
      in = normed;
    }
    const auto product = [&](Rows from, const Linear& stack) {
      const Rows to = devices_->temporary(routing.choices.size(), stack.weight.rows);
      project_experts(from, routing, stack, to);
      return to;
    };
    const Rows gates = product(in.rows, experts.gate), hidden = product(in.rows, experts.up);
    kernels_->run(op::Gate{experts.activation, gates, hidden});
    kernels_->run(op::Weigh{product(hidden, experts.down), routing, out});
  }

  DeviceList* devices_;
  KernelRouter* kernels_;
  Ops* host_;
  DeviceProducts products_;
  // These are kept between calls, so that steady decoding allocates nothing.
  std::vector<DeviceProduct> on_device_;
  std::vector<Projection> on_host_;
};

}  // namespace tfx::detail
