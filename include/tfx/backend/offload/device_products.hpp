#pragma once

#include "tfx/backend/offload/kernel_router.hpp"

namespace tfx::detail {

/// Queues products on the devices that hold their matrices. Each device computes its shard at the same time, and the
/// one with the first shard gathers the results.
class DeviceProducts {
 public:
  DeviceProducts(DeviceList& devices, KernelRouter& kernels) : devices_(&devices), kernels_(&kernels) {}

  /// Whether the devices share two matrices in the same way.
  static bool alike(const Matrix& a, const Matrix& b) {
    const auto same = [](const Panels& x, const Panels& y) { return x.count == y.count && x.owner == y.owner; };
    return same(a.device, b.device) && std::ranges::equal(a.shards, b.shards, [&](const Shard& x, const Shard& y) {
             return same(x.panels, y.panels) && x.first_row == y.first_row;
           });
  }

  /// For products with single matrices or, given a selection, with stacks that are each on one device.
  void project(Input in, std::span<const DeviceProduct> products, const std::optional<Selection>& selection = {}) {
    gathered_.clear();  // A step that failed may have left some.
    // The first device goes last, so that it sends the input before it starts on its own shard.
    for (auto device = devices_->end(); device-- != devices_->begin();) {
      parts_.clear();
      for (const DeviceProduct& product : products) {
        for (size_t i = 0; i < shard_count(product.linear); ++i) {
          DeviceProduct part = shard_of(product, i);
          if (part.linear.weight.device.owner != device->accelerator) continue;
          if (i > 0) part.out = gathered_later(device_of(product.linear), part.out);
          parts_.push_back(part);
        }
      }
      if (!parts_.empty()) queue(*device, in, parts_, selection);
    }
    gather();
  }

  /// Writes the rows of `product.out` whose experts a device has. `slots` is for a stack that an `ExpertCache` holds.
  void select(Input in, const Routing& routing, const DeviceProduct& product, Slots slots = {}) {
    for (size_t i = 0; i < shard_count(product.linear); ++i) {
      DeviceProduct part = shard_of(product, i);
      DeviceContext& device = device_of(part.linear);
      const Selection selection{
          devices_->to_device(device, routing.choices, Access::read).data(), routing.choices.size() / in.rows.count,
          slots.empty() ? nullptr : reinterpret_cast<uint32_t*>(device.table(std::as_bytes(slots)))};
      queue(device, in, {&part, 1}, selection);
    }
  }

  /// Sums the results of the experts that the devices have, and leaves `out` set to add, for the others.
  void mix(Input in, const Routing& routing, const Experts& experts, Output& out, Slots slots = {}) {
    gathered_.clear();
    for (size_t i = shard_count(experts.down); i-- > 0;) {
      const Rows hidden = devices_->temporary(routing.choices.size(), experts.up.weight.rows);
      const Rows results = devices_->temporary(routing.choices.size(), experts.down.weight.rows);
      const Linear down = shard_of(experts.down, i);
      select(in, routing, {shard_of(experts.gate, i), shard_of(experts.up, i), experts.activation, hidden}, slots);
      select(hidden, routing, {down, {}, {}, results}, slots);
      const Output sums = i == 0 ? out : gathered_later(device_of(experts.down), {out.rows, true});
      const Panels& held = down.weight.device;
      kernels_->run_on(device_of(down), op::Weigh{results, routing, sums, held.first, held.count, slots});
    }
    gather();
    out.add = true;
  }

 private:
  /// An activation that the host applies after a device's product.
  struct Callback {
    Elementwise function;
    Rows raw;
    Output out;
  };

  static size_t shard_count(const Linear& linear) { return std::max<size_t>(linear.weight.shards.size(), 1); }

  /// Returns a shard as a layer of its own.
  static Linear shard_of(Linear linear, size_t index) {
    Matrix& matrix = linear.weight;
    if (matrix.shards.empty()) return linear;
    const Shard& shard = std::exchange(matrix.shards, {})[index];
    if (!linear.bias.empty() && shard.rows < matrix.rows)
      linear.bias = linear.bias.subspan(shard.first_row, shard.rows);
    matrix.device = shard.panels;
    matrix.rows = shard.rows;
    return linear;
  }

  static DeviceProduct shard_of(DeviceProduct product, size_t index) {
    if (product.linear.weight.shards.empty()) return product;
    const Shard& shard = product.linear.weight.shards[index];
    product.out.rows = product.out.rows.columns(shard.first_row, shard.rows);
    product.linear = shard_of(product.linear, index);
    if (product.up) product.up = shard_of(*product.up, index);
    return product;
  }

  static Workload workload_of(const DeviceProduct& product) {
    const Matrix& matrix = product.linear.weight;
    const size_t matrices = product.up ? 2 : 1, outputs = product.out.rows.count;
    return {matrices * std::min(matrix.device.count, outputs) * matrix.rows * matrix.format.row_bytes(matrix.columns),
            matrices * outputs * matrix.rows * matrix.columns * matrix.device.count / matrix.count};
  }

  DeviceContext& device_of(const Linear& linear) { return devices_->of(linear.weight.device.owner); }

  /// Returns rows for another device to write, which `gather` has `home` pass on to `out`.
  Rows gathered_later(DeviceContext& home, Output out) {
    return gathered_.emplace_back(&home, op::Copy{devices_->temporary(out.rows.count, out.rows.width), out}).second.in;
  }

  void gather() {
    for (const auto& [home, copy] : gathered_) kernels_->run_on(*home, copy);
  }

  void queue(DeviceContext& device, Input in, std::span<DeviceProduct> products,
             const std::optional<Selection>& selection) {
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

  DeviceList* devices_;
  KernelRouter* kernels_;
  // These are kept between calls, so that steady decoding allocates nothing.
  std::vector<DeviceProduct> parts_;
  std::vector<std::pair<DeviceContext*, op::Copy>> gathered_;
  std::vector<Callback> callbacks_;
};

}  // namespace tfx::detail
