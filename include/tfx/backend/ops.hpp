#pragma once

#include <initializer_list>

#include "tfx/backend/cpu/cpu.hpp"
#include "tfx/backend/operations/attention.hpp"
#include "tfx/backend/operations/recurrence.hpp"
#include "tfx/backend/operations/rowwise.hpp"
#include "tfx/core/non_copyable.hpp"

namespace tfx {

/// Attention for the rows of a step: it norms and rotates `q` and `k` in place, stores `k` and `v`, and then attends.
///
/// - Without `k` and `v` it stores nothing, and attends to what the caches hold: keys that layers share, or an
/// encoder's.
/// - Without `q` and `out` it only stores.
/// - Without `caches`, each segment is a whole sequence, and nothing is kept.
struct AttentionPass {
  AttentionShape shape;
  std::span<const Segment> segments;
  std::span<KvCache* const> caches;  ///< one per segment
  Rows q, k, v, out;                 ///< heads side by side; `v` is unused if the shape is latent
  const Normalization* query_norm = nullptr;
  const Normalization* key_norm = nullptr;
  const Rotation* rotation = nullptr;
};

/// The operations that policies are written in: matrix products, and kernels. This is the boundary between a family's
/// types and the backends. It is crossed once per operation, and all that is behind it compiles once, whatever the
/// number of families.
///
/// Call it, but do not derive from it. Operands whose sizes disagree throw. Unless an operation says otherwise, its
/// output must not overlap its input.
class Ops : detail::NonCopyable {
 public:
  ~Ops() override = default;

  /// Runs a `Kernel`, your own or one from `tfx::op`, on the device that has its operands.
  template <class K>
  void run(const K& kernel) {
    if constexpr (Kernel<K>) {
      if constexpr (detail::HasCheck<K>) kernel.check();
      submit(detail::KernelRef::to(kernel));
    } else {
      detail::CheckKernel<K>::type::Kind::template policy<K>();
    }
  }

  /// Row i of `out` becomes row `indices[i]` of `table`.
  void look_up(const Tensor& table, std::span<const Token> indices, Rows out);
  /// out = scale * in, or out += scale * in. They may be the same rows.
  void copy(Rows in, Output out, float scale = 1);
  /// x *= factors, value by value; factors of width 1 scale whole rows.
  void multiply(Rows x, Rows factors);
  /// x = function(x)
  void activate(const Elementwise& function, Rows x);
  /// ups = activation(gates) * ups, or whatever an activation that sees both makes of them. The gates are spoilt.
  void gate(const Elementwise& activation, Rows gates, Rows ups);
  /// `in` and `out` may be the same rows.
  void normalize(const Normalization& norm, Rows in, Rows out);
  /// Turns each head of `x` by the position of its row.
  void rotate(const Rotation& rotation, std::span<const Segment> segments, Rows x);
  /// Chooses each row's experts. The logits are spoilt.
  void route(const RoutingRule& rule, Rows logits, Routing out);

  /// Runs an `AttentionPass`, with or without a `Modifier`.
  void attend(const AttentionPass& pass);
  template <class M>
  void attend(const AttentionPass& pass, const M& modifier) {
    if constexpr (Modifier<M>) {
      run(op::Attend<M>{prepare(pass, true), modifier});
    } else {
      using Fault = typename detail::CheckModifier<M>::type;
      Fault::Kind::template policy<typename Fault::Policy>();
    }
  }

  /// After `attend` with caches: how row `row` weighted each position. `out` is [heads][the positions that it can see].
  template <Modifier M = Modifiers<>>
  void attention_weights(const AttentionPass& pass, size_t row, Rows out, const M& modifier = {}) {
    detail::require(row < pass.q.count && !pass.caches.empty(), "attention_weights", "there is no such cached row");
    run(op::AttentionWeights<M>{prepare(pass, false), modifier, row, out});
  }

  /// Several projections of one input, which is normalised and quantised once. An output may be the input's rows.
  virtual void project(Input in, std::span<const Projection> projections) = 0;
  void project(Input in, std::initializer_list<Projection> projections) { project(in, std::span(projections)); }
  void project(Input in, const Linear& linear, Output out) { project(in, {{&linear, out}}); }

  /// out = activation(gate(in)) * up(in), or whatever an activation that sees both makes of them.
  virtual void project_gated(Input in, const Linear& gate, const Linear& up, const Elementwise& activation,
                             Rows out) = 0;

  /// Matrix h of `stack` maps row r * stack.count + h of `in` to the same row of `out`.
  virtual void project_heads(Rows in, const Matrix& stack, Rows out) = 0;

  /// Row i of `out` is the result of choice i's matrix. `in` has a row for each choice, or for each row of `routing`.
  virtual void project_experts(Rows in, const Routing& routing, const Linear& stack, Rows out) = 0;

  /// Says that `mix_experts` will follow. The experts on the CPU then work while a device runs what comes between.
  virtual void announce_experts(Rows /*in*/, const Routing& /*routing*/, const Experts& /*experts*/) {}

  /// out = the weighted sum of each row's experts, as one product per expert. `out` may be the input's rows.
  virtual void mix_experts(Input in, const Routing& routing, const Experts& experts, Output out) = 0;

  // The rest is for engines and backends.

  /// Runs a kernel that has been checked.
  void submit(detail::KernelRef kernel) { execute(kernel); }
  /// Waits until all that has been asked for is done.
  virtual void finish() {}
  /// What has been done since the last call.
  virtual Workload take_workload() = 0;

 private:
  virtual void execute(detail::KernelRef kernel) = 0;

  /// The result lasts until the next call. With `extend`, the caches get room for the rows that are to be stored.
  detail::CachedPass prepare(const AttentionPass& pass, bool extend);

  Scratch tables_;
};

}  // namespace tfx

#ifndef TFX_COMPILED
#include "tfx/backend/ops-inl.hpp"
#endif
