#pragma once

#include <map>

#include "tfx/policy/step.hpp"

namespace tfx::detail {

/// A change of low rank: W x becomes W x + scale * b (a x). For a stack, `a` and `b` are stacks too.
struct Delta {
  Matrix a, b;
  float scale;
};

struct Deltas {
  /// For a table, whose row of `a` is looked up.
  struct OfTable {
    Tensor a;
    Matrix b;
    float scale;
  };

  std::map<size_t, Delta> matrices;  ///< by `Matrix::id`
  std::map<std::string, OfTable> tables;
};

/// Adds deltas to the products of other `Ops`, so no policy knows of them. A changed product runs unfused.
class AdaptedOps final : public Ops {
 public:
  /// `frame` is filled anew for each step.
  AdaptedOps(Ops& inner, StepFrame& frame, const Deltas& deltas, float scale)
      : inner_(&inner), frame_(&frame), deltas_(&deltas), scale_(scale) {}

  void project(Input in, std::span<const Projection> projections) override {
    if (std::ranges::none_of(projections, [&](const Projection& p) { return changes(p.linear->weight); })) {
      return inner_->project(in, projections);
    }
    const Rows x = scratch(in.rows.count, in.rows.width);  // An output may be the input's rows.
    in.norm != nullptr ? inner_->normalize(*in.norm, in.rows, x) : inner_->copy(in.rows, x);
    for (const auto& [linear, out, activation] : projections) {
      const Rows sum = out.add ? scratch(out.rows.count, out.rows.width) : out.rows;
      inner_->project(x, *linear, sum);
      add_delta(linear->weight, x, sum,
                [&](Rows from, const Matrix& by, Rows to) { inner_->project(from, Linear{by}, to); });
      if (activation.kind != Elementwise::identity) inner_->activate(activation, sum);
      if (out.add) inner_->copy(sum, out);
    }
  }

  void project_gated(Input in, const Linear& gate, const Linear& up, const Elementwise& activation, Rows out) override {
    if (!changes(gate.weight) && !changes(up.weight)) return inner_->project_gated(in, gate, up, activation, out);
    const Rows gates = scratch(out.count, out.width);
    project(in, std::array{Projection{&gate, gates}, Projection{&up, out}});
    inner_->gate(activation, gates, out);
  }

  void project_heads(Rows in, const Matrix& stack, Rows out) override {
    const auto product = [&](Rows from, const Matrix& by, Rows to) { inner_->project_heads(from, by, to); };
    product(in, stack, out);
    add_delta(stack, in, out, product);
  }

  void project_experts(Rows in, const Routing& routing, const Linear& stack, Rows out) override {
    inner_->project_experts(in, routing, stack, out);
    add_delta(stack.weight, in, out,
              [&](Rows from, const Matrix& by, Rows to) { inner_->project_experts(from, routing, {by}, to); });
  }

  void announce_experts(Rows in, const Routing& routing, const Experts& experts) override {
    inner_->announce_experts(in, routing, experts);
  }

  void mix_experts(Input in, const Routing& routing, const Experts& experts, Output out) override {
    const auto& [gate, up, down, activation] = experts;
    if (!changes(gate.weight) && !changes(up.weight) && !changes(down.weight)) {
      return inner_->mix_experts(in, routing, experts, out);
    }
    if (routing.choices.empty()) return;
    const auto product = [&](Rows from, const Linear& stack) {
      const Rows to = scratch(routing.choices.size(), stack.weight.rows);
      project_experts(from, routing, stack, to);
      return to;
    };
    const Rows x = Step(*frame_).resolve(in), gates = product(x, gate), hidden = product(x, up);
    inner_->gate(experts.activation, gates, hidden);
    inner_->run(op::Weigh{product(hidden, down), routing, out});
  }

  void finish() override { inner_->finish(); }
  Workload take_workload() override { return inner_->take_workload(); }

 private:
  void execute(KernelRef kernel) override {
    inner_->submit(kernel);
    if (const auto* looked_up = kernel.as<op::LookUp>()) add_table_delta(*looked_up);
  }

  void add_table_delta(const op::LookUp& looked_up) {
    const auto found = deltas_->tables.find(looked_up.table->name());
    if (found == deltas_->tables.end()) return;
    const auto& [a, b, scale] = found->second;
    const Rows low = scratch(looked_up.out.count, a.columns());
    inner_->look_up(a, looked_up.indices, low);
    inner_->copy(low, low, scale * scale_);
    inner_->project(low, Linear{b}, {looked_up.out, true});
  }

  bool changes(const Matrix& matrix) const { return deltas_->matrices.contains(matrix.source.id); }
  Rows scratch(size_t count, size_t width) const { return Step(*frame_).scratch(count, width); }

  void add_delta(const Matrix& matrix, Rows in, Rows out, FunctionRef<void(Rows, const Matrix&, Rows)> product) {
    if (!changes(matrix)) return;
    const auto& [a, b, scale] = deltas_->matrices.at(matrix.source.id);
    const Rows low = scratch(out.count, a.rows), change = scratch(out.count, out.width);
    product(in, a, low);
    product(low, b, change);
    inner_->copy(change, {out, true}, scale * scale_);
  }

  Ops* inner_;
  StepFrame* frame_;
  const Deltas* deltas_;
  float scale_;
};

}  // namespace tfx::detail
