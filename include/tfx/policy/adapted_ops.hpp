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

  void look_up(const Tensor& table, std::span<const Token> indices, Rows out) override {
    inner_->look_up(table, indices, out);
    const auto found = deltas_->tables.find(table.name());
    if (found == deltas_->tables.end()) return;
    const auto& [a, b, scale] = found->second;
    const Rows low = scratch(out.count, a.columns());
    inner_->look_up(a, indices, low);
    inner_->copy(low, low, scale * scale_);
    inner_->project(low, Linear{b}, {out, true});
  }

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
    project(in, std::array{Projection{&gate, gates, activation}, Projection{&up, out}});
    inner_->multiply(out, gates);
  }

  void project_heads(Rows in, const Matrix& stack, Rows out) override {
    const auto product = [&](Rows from, const Matrix& by, Rows to) { inner_->project_heads(from, by, to); };
    product(in, stack, out);
    add_delta(stack, in, out, product);
  }

  void project_experts(Rows in, const Routing& routing, const Matrix& stack, Rows out) override {
    const auto product = [&](Rows from, const Matrix& by, Rows to) { inner_->project_experts(from, routing, by, to); };
    product(in, stack, out);
    add_delta(stack, in, out, product);
  }

  void mix_experts(Input in, const Routing& routing, const Experts& experts, Output out) override {
    const auto& [gate, up, down, activation] = experts;
    if (!changes(gate) && !changes(up) && !changes(down)) return inner_->mix_experts(in, routing, experts, out);
    const size_t uses = routing.choices.size();
    if (uses == 0) return;
    const Rows x = Step(*frame_).resolve(in);
    const Rows gates = scratch(uses, gate.rows), hidden = scratch(uses, up.rows), results = scratch(uses, down.rows);
    project_experts(x, routing, gate, gates);
    project_experts(x, routing, up, hidden);
    inner_->activate(activation, gates);
    inner_->multiply(hidden, gates);
    project_experts(hidden, routing, down, results);
    inner_->multiply(results, {&routing.choices[0].weight, uses, 1, sizeof(Choice) / sizeof(float)});
    for (size_t k = 0; k < routing.per_row; ++k) {
      inner_->copy({results[k].data(), x.count, down.rows, routing.per_row * down.rows}, {out.rows, out.add || k > 0});
    }
  }

  Workload take_workload() override { return inner_->take_workload(); }
  void copy(Rows in, Output out, float scale) override { inner_->copy(in, out, scale); }
  void multiply(Rows x, Rows factors) override { inner_->multiply(x, factors); }
  void activate(const Elementwise& function, Rows x) override { inner_->activate(function, x); }
  void normalize(const Normalization& norm, Rows in, Rows out) override { inner_->normalize(norm, in, out); }
  void rotate(const Rotation& rotation, std::span<const Segment> segments, Rows x) override {
    inner_->rotate(rotation, segments, x);
  }
  void attend(const AttentionPass& pass) override { inner_->attend(pass); }
  void attention_weights(const AttentionPass& pass, size_t row, Rows out) override {
    inner_->attention_weights(pass, row, out);
  }
  void route(const RoutingRule& rule, Rows logits, Routing out) override { inner_->route(rule, logits, out); }
  void announce_experts(Rows in, const Routing& routing, const Experts& experts) override {
    inner_->announce_experts(in, routing, experts);
  }
  void convolve(Vector taps, StateView history, Rows in, Rows out) override {
    inner_->convolve(taps, history, in, out);
  }
  void delta_rule(const DeltaRule& rule, StateView state) override { inner_->delta_rule(rule, state); }

 private:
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
