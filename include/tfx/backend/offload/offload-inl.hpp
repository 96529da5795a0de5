#pragma once

#include "tfx/backend/offload/offload.hpp"
#include "tfx/backend/offload/product_router.hpp"

namespace tfx::detail {

/// The operations of a model that has devices. It hands each operation to a router, and keeps track of whether the
/// policy that is running may touch rows itself.
class OffloadOps final : public PlacedOps {
 public:
  OffloadOps(std::unique_ptr<Ops> host, const WeightStore& weights)
      : host_(std::move(host)), devices_(weights), kernels_(devices_, *host_), products_(devices_, kernels_, *host_) {}

  void begin_step(size_t rows, size_t end_layer) override {
    exposed_ = true;
    for (DeviceContext& device : devices_) device.mirror.clear();
    devices_.stream().begin_step(rows, end_layer);
    if (!std::exchange(in_step_, true)) devices_.weights().expert_cache().begin_step();
  }
  void hide() override { exposed_ = false; }
  void end_step(Rows result) override {
    devices_.fetch({{result, Access::read}});
    finish();
    leave_cache();
    devices_.weights().expert_cache().rebalance();
  }
  void abandon_step() noexcept override {
    for (DeviceContext& device : devices_) device.queue->abandon();
    leave_cache();
  }
  void finish() override {
    for (DeviceContext& device : devices_) device.queue->finish();
  }

  void begin_layer(size_t layer) override {
    layer_start_ = devices_.mark();
    devices_.stream().begin_layer(layer);
  }
  void end_layer() override { devices_.release(layer_start_); }

  void track(std::span<std::byte> scratch) override { devices_.track(scratch, exposed_); }

  void run_policy(bool portable, FunctionRef<void()> work) override {
    if (portable && exposed_) {
      // Host code calls a portable policy, which may leave rows on a device until it returns.
      const DeviceList::Mark before = devices_.mark();
      exposed_ = false;
      work();
      exposed_ = true;
      devices_.expose(before);
    } else if (!portable && !exposed_) {
      // A portable policy calls host code, which must find every row on the host.
      devices_.expose(devices_.mark());
      exposed_ = true;
      work();
      exposed_ = false;
    } else {
      work();
    }
  }

  Workload take_workload() override { return std::exchange(devices_.workload, {}) += host_->take_workload(); }

  void project(Input in, std::span<const Projection> projections) override {
    for (const Projection& projection : projections) require_projection(in, projection);
    perform_on(in.rows, [&] { products_.project(in, projections); });
  }

  void project_gated(Input in, const Linear& gate, const Linear& up, const Elementwise& activation, Rows out) override {
    require_linear(in, gate, out);
    require_linear(in, up, out);
    perform_on(in.rows, [&] { products_.project_gated(in, gate, up, activation, out); });
  }

  void project_heads(Rows in, const Matrix& stack, Rows out) override {
    require_heads(in, stack, out);
    perform_on(in, [&] { products_.project_heads(in, stack, out); });
  }

  void project_experts(Rows in, const Routing& routing, const Linear& stack, Rows out) override {
    require_routed(in, routing, stack, out);
    require_choices_on_host(routing, stack.weight);
    perform_on(in, [&] { products_.project_experts(in, routing, stack, out); });
  }

  void announce_experts(Rows in, const Routing& routing, const Experts& experts) override {
    perform_on(in, [&] { products_.announce_experts(in, routing, experts); });
  }

  void mix_experts(Input in, const Routing& routing, const Experts& experts, Output out) override {
    require_experts(in, routing, experts, out.rows);
    require_choices_on_host(routing, experts.down.weight);
    perform_on(in.rows, [&] { products_.mix_experts(in, routing, experts, out); });
  }

 private:
  void execute(KernelRef kernel) override {
    perform([&] { kernels_.run(kernel); });
  }

  void leave_cache() {
    if (std::exchange(in_step_, false)) devices_.weights().expert_cache().end_step();
  }

  /// Choices that a device has made are not fetched to be checked.
  void require_choices_on_host(const Routing& routing, const Matrix& stack) {
    if (devices_.holding(routing.choices) == nullptr) require_choices(routing, stack.count);
  }

  /// Runs one operation, and leaves its results where the caller expects them.
  template <class Operation>
  void perform(const Operation& operation) {
    const Arena::Scope scope(devices_.scratch());
    const DeviceList::Mark before = devices_.mark();
    operation();
    if (exposed_) devices_.expose(before);
    devices_.release(before);
  }

  template <class Operation>
  void perform_on(Region rows, const Operation& operation) {
    if (!rows.extent().empty()) perform(operation);
  }

  std::unique_ptr<Ops> host_;
  DeviceList devices_;
  KernelRouter kernels_;
  ProductRouter products_;
  DeviceList::Mark layer_start_;
  bool exposed_ = true;  // the running code may touch rows itself
  bool in_step_ = false;
};

TFX_INLINE std::unique_ptr<PlacedOps> make_placed_ops(std::unique_ptr<Ops> host, const WeightStore& weights) {
  return std::make_unique<OffloadOps>(std::move(host), weights);
}

}  // namespace tfx::detail
