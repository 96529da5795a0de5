#pragma once

#include "tfx/policy/step.hpp"
#include "tfx/runtime/adapter.hpp"
#include "tfx/runtime/calibration/error_feedback.hpp"

namespace tfx::detail {

/// Is given the inputs of a product, and the matrices that they meet as their files hold them.
using InputReceiver = std::function<void(const InputSamples& inputs, std::span<const Tensor* const> matrices)>;

/// Shows the inputs of every matrix product of other `Ops`, whichever policy asks for it. The model must run from its
/// mapping.
class InputTap final : public Ops {
 public:
  InputTap(Ops& inner, StepFrame& frame, InputReceiver receive)
      : inner_(&inner), frame_(&frame), receive_(std::move(receive)) {}

  void project(Input in, std::span<const Projection> projections) override {
    std::vector<const Tensor*> matrices(projections.size());
    for (size_t i = 0; i < matrices.size(); ++i) matrices[i] = projections[i].linear->weight.source.stored;
    receive_(every(Step(*frame_).resolve(in)), matrices);
    inner_->project(in, projections);
  }

  void project_gated(Input in, const Linear& gate, const Linear& up, const Elementwise& activation, Rows out) override {
    receive_(every(Step(*frame_).resolve(in)), std::array{gate.weight.source.stored, up.weight.source.stored});
    inner_->project_gated(in, gate, up, activation, out);
  }

  void project_heads(Rows in, const Matrix& stack, Rows out) override {
    inner_->project_heads(in, stack, out);
    for (size_t head = 0; head < stack.count; ++head) {
      receive_(every(in, head, stack.count), std::array{stack.source.stored + head});
    }
  }

  void project_experts(Rows in, const Routing& routing, const Linear& stack, Rows out) override {
    inner_->project_experts(in, routing, stack, out);
    show_routed(in, routing, {&stack.weight});
  }

  void mix_experts(Input in, const Routing& routing, const Experts& experts, Output out) override {
    const Step step(*frame_);
    const Rows x = step.resolve(in);
    const auto product = [&](const Linear& stack) {
      const Rows result = step.scratch(routing.choices.size(), stack.weight.rows);
      inner_->project_experts(x, routing, stack, result);
      return result;
    };
    if (!routing.choices.empty()) {
      const Rows gates = product(experts.gate), hidden = product(experts.up);
      inner_->gate(experts.activation, gates, hidden);
      show_routed(x, routing, {&experts.gate.weight, &experts.up.weight});
      show_routed(hidden, routing, {&experts.down.weight});
    }
    inner_->mix_experts(in, routing, experts, out);
  }

  Workload take_workload() override { return inner_->take_workload(); }

 private:
  void execute(KernelRef kernel) override { inner_->submit(kernel); }

  static InputSamples every(Rows in, size_t first = 0, size_t stride = 1) {
    InputSamples samples{{}, in.width};
    for (size_t row = first; row < in.count; row += stride) samples.rows.push_back(in[row].data());
    return samples;
  }

  /// `in` has a row for each choice, or for each row of the routing.
  void show_routed(Rows in, const Routing& routing, std::vector<const Matrix*> stacks) const {
    std::vector<InputSamples> by_expert(stacks[0]->count, {{}, in.width});
    for (size_t i = 0; i < routing.choices.size(); ++i) {
      by_expert[routing.choices[i].expert].rows.push_back(in[i / (routing.choices.size() / in.count)].data());
    }
    std::vector<const Tensor*> matrices(stacks.size());
    for (size_t expert = 0; expert < by_expert.size(); ++expert) {
      for (size_t i = 0; i < stacks.size(); ++i) matrices[i] = stacks[i]->source.stored + expert;
      receive_(by_expert[expert], matrices);
    }
  }

  Ops* inner_;
  StepFrame* frame_;
  InputReceiver receive_;
};

/// Puts an `InputTap` around an engine's operations.
struct TappingAdapter final : AdapterBase {
  explicit TappingAdapter(InputReceiver receiver) : receive(std::move(receiver)) {}

  std::unique_ptr<Ops> wrap(Ops& inner, StepFrame& frame, float /*scale*/) const override {
    return std::make_unique<InputTap>(inner, frame, receive);
  }

  InputReceiver receive;
};

}  // namespace tfx::detail
