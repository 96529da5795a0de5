#pragma once

#include "tfx/backend/offload/kernel_router.hpp"

namespace tfx::detail {

/// Runs each shard of a matrix product where its weights are, and joins the results. The operands have been checked.
class ProductRouter {
 public:
  ProductRouter(DeviceList& devices, KernelRouter& kernels, Ops& host)
      : devices_(&devices), kernels_(&kernels), host_(&host) {}

  void project(Input in, std::span<const Projection> projections) {
    if (std::ranges::any_of(projections, [&](const Projection& p) { return overlap(in.rows, p.out.rows); })) {
      in.rows = copy_of(in.rows);
    }
    for (const DeviceContext& device : *devices_) {
      on_device_.clear();
      for (const Projection& projection : projections) {
        const std::optional<Linear> linear = reachable(*projection.linear);
        if (!linear || linear->weight.device.owner != device.accelerator) continue;
        on_device_.push_back({*linear, {}, projection.activation, projection.out});
      }
      run_on_device(in, on_device_);
    }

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
      std::array products{DeviceProduct{*device_gate, device_up, activation, out}};
      run_on_device(in, products);
    } else {
      const Rows gates = devices_->temporary(out.count, out.width);
      project(in, std::array{Projection{&gate, gates}, Projection{&up, out}});
      kernels_->run(op::Gate{activation, gates, out});
    }
  }

  void project_heads(Rows in, const Matrix& stack, Rows out) {
    if (const std::optional<Linear> linear = reachable({stack})) {
      std::array products{DeviceProduct{*linear, {}, {}, out}};
      run_on_device(in, products, Selection{});
    } else {
      devices_->fetch({{in, Access::read}, {out, Access::overwrite}});
      host_->project_heads(in, stack, out);
    }
  }

  void project_experts(Rows in, const Routing& routing, const Linear& stack, Rows out) {
    const std::optional<Linear> copy = streamed(stack);
    if (stack.weight.device.count > 0) select_on_device(in, routing, {stack, {}, {}, out});
    if (copy) select_on_device(in, routing, {*copy, {}, {}, out});
    if (!needs_host(stack.weight)) return;
    devices_->fetch({{in, Access::read}, {routing.choices, Access::read}, {out, Access::update}});
    host_->project_experts(in, routing, stack, out);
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
    const bool on_device = down.device.count > 0 || !on_host;
    if (!alike(gate, down) || !alike(up, down) || (on_device && experts.activation.needs_host())) {
      return mix_stack_by_stack(in, routing, experts, out);
    }

    // The host gets its inputs first, so that it works while the device does.
    if (on_device && overlap(in.rows, out.rows)) in.rows = copy_of(in.rows);
    announce_experts(in.rows, routing, experts);
    if (down.device.count > 0) mix_on_device(in, routing, experts, out);
    if (down.host.count == 0) return;
    if (!on_host) {
      const Experts copies{*streamed(experts.gate), *streamed(experts.up), *streamed(experts.down), experts.activation};
      return mix_on_device(in, routing, copies, out);
    }
    DeviceContext* holder = devices_->holding(out.rows);
    const Output own = holder != nullptr ? Output(devices_->temporary(out.rows.count, out.rows.width)) : out;
    devices_->fetch({{own.rows, access_of(own)}});
    devices_->submit();
    host_->mix_experts(in, routing, experts, own);
    if (holder != nullptr) kernels_->run_on(*holder, op::Copy{own.rows, out});
  }

 private:
  /// An activation that the host applies after a device's product.
  struct Callback {
    Elementwise function;
    Rows raw;
    Output out;
  };

  static bool overlap(Region a, Region b) {
    const auto precedes = [](std::span<std::byte> first, std::span<std::byte> second) {
      return !std::less{}(second.data(), first.data() + first.size());
    };
    return !precedes(a.extent(), b.extent()) && !precedes(b.extent(), a.extent());
  }

  /// Whether two stacks have the same matrices on the same device.
  static bool alike(const Matrix& a, const Matrix& b) {
    return a.device.count == b.device.count && a.device.owner == b.device.owner;
  }

  Rows copy_of(Rows rows) {
    const Rows kept = devices_->temporary(rows.count, rows.width);
    kernels_->run(op::Copy{rows, kept});
    return kept;
  }

  bool needs_host(const Matrix& matrix) const { return matrix.host.count > 0 && !devices_->streamed(matrix); }

  /// The layer with its host shard on a device, if that has been copied there for this step.
  std::optional<Linear> streamed(const Linear& linear) const {
    const std::optional<Matrix> copy = devices_->streamed(linear.weight);
    return copy ? std::optional(Linear{*copy, linear.bias}) : std::nullopt;
  }

  /// For a matrix that is in one place: the layer as a device can read it now, if any can.
  std::optional<Linear> reachable(const Linear& linear) const {
    return linear.weight.host.count == 0 ? linear : streamed(linear);
  }

  DeviceContext& device_of(const Linear& linear) { return devices_->of(linear.weight.device.owner); }

  /// The products are all on one device.
  void run_on_device(Input in, std::span<DeviceProduct> products, const std::optional<Selection>& selection = {}) {
    if (products.empty()) return;
    DeviceContext& device = device_of(products[0].linear);
    const auto read = [&](auto& operand) { operand = devices_->to_device(device, operand, Access::read); };
    Normalization norm = in.norm != nullptr ? *in.norm : Normalization{};
    read(norm.weight);
    read(norm.bias);
    read(in.rows);
    callbacks_.clear();
    for (DeviceProduct& product : products) {
      if (product.activation.needs_host()) {
        const Rows raw = devices_->temporary(product.out.rows.count, product.out.rows.width);
        callbacks_.push_back({std::exchange(product.activation, {}), raw, std::exchange(product.out, raw)});
      }
      devices_->workload += workload_of(product);
      read(product.linear.bias);
      if (product.up) read(product.up->bias);
      const bool partly = product.linear.weight.device.count < product.linear.weight.count;
      product.out.rows =
          devices_->to_device(device, product.out.rows, partly ? Access::update : access_of(product.out));
    }
    device.queue->project({in.rows, in.norm != nullptr ? &norm : nullptr}, products, selection);
    device.mirror.return_loans();
    for (const auto& [function, raw, out] : callbacks_) {
      kernels_->run(op::Activate{function, raw});
      kernels_->run(op::Copy{raw, out});
    }
  }

  static Workload workload_of(const DeviceProduct& product) {
    const Matrix& matrix = product.linear.weight;
    const size_t matrices = product.up ? 2 : 1, outputs = product.out.rows.count;
    return {matrices * std::min(matrix.device.count, outputs) * matrix.rows * matrix.format.row_bytes(matrix.columns),
            matrices * outputs * matrix.rows * matrix.columns * matrix.device.count / matrix.count};
  }

  void select_on_device(Input in, const Routing& routing, DeviceProduct product) {
    const Choice* choices = devices_->to_device(device_of(product.linear), routing.choices, Access::read).data();
    run_on_device(in, {&product, 1}, Selection{choices, routing.choices.size() / in.rows.count});
  }

  /// Leaves `out` set to add, for the other experts.
  void mix_on_device(Input in, const Routing& routing, const Experts& experts, Output& out) {
    const Rows hidden = devices_->temporary(routing.choices.size(), experts.up.weight.rows);
    const Rows results = devices_->temporary(routing.choices.size(), experts.down.weight.rows);
    select_on_device(in, routing, {experts.gate, experts.up, experts.activation, hidden});
    select_on_device(hidden, routing, {experts.down, {}, {}, results});
    const Panels& held = experts.down.weight.device;
    kernels_->run_on(device_of(experts.down), op::Weigh{results, routing, out, held.first, held.count});
    out.add = true;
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
  // These are kept between calls, so that steady decoding allocates nothing.
  std::vector<DeviceProduct> on_device_;
  std::vector<Projection> on_host_;
  std::vector<Callback> callbacks_;
};

}  // namespace tfx::detail
