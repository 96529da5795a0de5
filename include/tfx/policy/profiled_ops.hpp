#pragma once

#include "tfx/policy/step.hpp"

namespace tfx::detail {

/// Books each call of other `Ops` in a step's profile. It waits for every call, so a device's work does not overlap.
class ProfiledOps final : public Ops {
 public:
  /// `frame` is filled anew for each step, and has a profile.
  ProfiledOps(Ops& inner, const StepFrame& frame) : inner_(&inner), frame_(&frame) {}

  void project(Input in, std::span<const Projection> projections) override {
    std::string name = "project";
    for (const Projection& projection : projections) name += describe(projection.linear->weight);
    book(name, [&] { inner_->project(in, projections); });
  }

  void project_gated(Input in, const Linear& gate, const Linear& up, const Elementwise& activation, Rows out) override {
    book("project_gated" + describe(gate.weight), [&] { inner_->project_gated(in, gate, up, activation, out); });
  }

  void project_heads(Rows in, const Matrix& stack, Rows out) override {
    book("project_heads" + describe(stack), [&] { inner_->project_heads(in, stack, out); });
  }

  void project_experts(Rows in, const Routing& routing, const Linear& stack, Rows out) override {
    book("project_experts" + describe(stack.weight), [&] { inner_->project_experts(in, routing, stack, out); });
  }

  void announce_experts(Rows in, const Routing& routing, const Experts& experts) override {
    inner_->announce_experts(in, routing, experts);
  }

  void mix_experts(Input in, const Routing& routing, const Experts& experts, Output out) override {
    book("mix_experts" + describe(experts.up.weight), [&] { inner_->mix_experts(in, routing, experts, out); });
  }

  void finish() override { inner_->finish(); }
  Workload take_workload() override { return inner_->take_workload(); }

 private:
  void execute(KernelRef kernel) override {
    book(kernel.type->name(), [&] { inner_->submit(kernel); });
  }

  static std::string describe(const Matrix& matrix) {
    return fmt::format(" {}[{} -> {}]", matrix.format.name(), matrix.columns, matrix.rows);
  }

  void book(const std::string& name, FunctionRef<void()> call) {
    inner_->finish();
    const auto start = std::chrono::steady_clock::now();
    call();
    inner_->finish();
    const Profile::Duration time = std::chrono::steady_clock::now() - start;
    const Workload workload = inner_->take_workload();

    Profile& profile = *frame_->profile;
    Profile::Operation& totals = profile.operations[name];
    totals.time += time;
    totals.calls += 1;
    totals.workload += workload;
    profile.workload += workload;
    if (profile.traces) profile.events.push_back({name, false, frame_->layer, start, time, workload});
  }

  Ops* inner_;
  const StepFrame* frame_;
};

}  // namespace tfx::detail
