#pragma once

#include "tfx/backend/cpu/attention.hpp"
#include "tfx/backend/cpu/cpu_ops.hpp"
#include "tfx/backend/cpu/products.hpp"
#include "tfx/backend/cpu/recurrence.hpp"
#include "tfx/backend/cpu/routing.hpp"

namespace tfx::detail {

class CpuOps final : public Ops {
 public:
  CpuOps(const Kernels& kernels, std::shared_ptr<ThreadPool> pool)
      : kernels_(&kernels), workspace_(kernels, std::move(pool)) {}

  Workload take_workload() override { return workspace_.take_workload(); }

  void look_up(const Tensor& table, std::span<const Token> indices, Rows out) override {
    require_shape("look_up", out, indices.size(), table.columns());
    for (const Token index : indices) {
      if (index < 0 || static_cast<size_t>(index) >= table.rows()) {
        throw Error(ErrorCode::invalid_argument, "look_up: a table of {} rows has no row {}", table.rows(), index);
      }
    }
    each_row(out, [&](size_t row) { table.decode_row(static_cast<size_t>(indices[row]), out[row]); });
  }

  void copy(Rows in, Output out, float scale) override {
    require_shape("copy", out.rows, in.count, in.width);
    const auto kernel = out.add ? kernels_->add_scaled : kernels_->scale;
    each_row(in, [&](size_t row) { kernel(in[row].data(), scale, out.rows[row]); });
  }

  void multiply(Rows x, Rows factors) override {
    require_shape("multiply", factors, x.count, factors.width == 1 ? 1 : x.width);
    each_row(x, [&](size_t row) {
      if (factors.width == 1) {
        kernels_->scale(x[row].data(), factors[row][0], x[row]);
      } else {
        kernels_->multiply(factors[row].data(), x[row]);
      }
    });
  }

  void activate(const Elementwise& function, Rows x) override {
    each_row(x, [&](size_t row) { kernels_->activate(function, x[row]); });
  }

  void normalize(const Normalization& norm, Rows in, Rows out) override {
    require_shape("normalize", out, in.count, in.width);
    require_norm(norm, in.width);
    each_row(in, [&](size_t row) { normalize_row(*kernels_, norm, in[row], out[row].data()); });
  }

  void rotate(const Rotation& rotation, std::span<const Segment> segments, Rows x) override {
    require_rotation(rotation, segments, x);
    const Rows turns = turns_.get(workspace_, rotation, segments, x.count);
    each_row(x, [&](size_t row) {
      for (size_t i = 0; i < x.width; i += rotation.head_size) {
        kernels_->rotate(rotation, turns[row].data(), &x[row][i]);
      }
    });
  }

  void project(Input in, std::span<const Projection> projections) override {
    Products(workspace_).project(in, projections);
  }

  void project_gated(Input in, const Linear& gate, const Linear& up, const Elementwise& activation, Rows out) override {
    Products(workspace_).project_gated(in, gate, up, activation, out);
  }

  void project_heads(Rows in, const Matrix& stack, Rows out) override {
    Products(workspace_).project_heads(in, stack, out);
  }

  void attend(const AttentionPass& pass) override { AttentionRun(workspace_, pass).attend(turns_); }

  void attention_weights(const AttentionPass& pass, size_t row, Rows out) override {
    AttentionRun(workspace_, pass).weights(row, out);
  }

  void route(const RoutingRule& rule, Rows logits, Routing out) override {
    detail::route(workspace_, rule, logits, out);
  }

  void project_experts(Rows in, const Routing& routing, const Matrix& stack, Rows out) override {
    Products(workspace_).project_experts(in, routing, stack, out);
  }

  void mix_experts(Input in, const Routing& routing, const Experts& experts, Output out) override {
    Products(workspace_).mix_experts(in, routing, experts, out);
  }

  void convolve(Vector taps, StateView history, Rows in, Rows out) override {
    detail::convolve(workspace_, taps, history.values, in, out);
  }

  void delta_rule(const DeltaRule& rule, StateView state) override {
    detail::delta_rule(workspace_, rule, state.values);
  }

 private:
  template <class Body>
  void each_row(Rows rows, const Body& body) {
    workspace_.for_rows(rows.count, rows.width, [&](size_t row, Arena& /*scratch*/) { body(row); });
  }

  const Kernels* kernels_;
  Workspace workspace_;
  TurnTable turns_;
};

TFX_INLINE const Kernels& find_kernels(std::string_view target) {
  std::string names;
  for (const Kernels* kernels : supported_kernels()) {
    if (target.empty() || target == kernels->target) return *kernels;
    names += fmt::format(" {}", kernels->target);
  }
  throw Error(ErrorCode::unsupported, "the SIMD target '{}' is not available; this machine has{}", target, names);
}

TFX_INLINE std::unique_ptr<Ops> make_cpu_ops(const Kernels& kernels, std::shared_ptr<ThreadPool> pool) {
  return std::make_unique<CpuOps>(kernels, std::move(pool));
}

}  // namespace tfx::detail
