#pragma once

#include <initializer_list>

#include "tfx/backend/kv_cache.hpp"
#include "tfx/backend/operands.hpp"
#include "tfx/core/non_copyable.hpp"

namespace tfx {

/// Causal attention for the rows of a step: norm and rotate `q` and `k` in place, store `k` and `v`, then attend.
struct AttentionPass {
  AttentionShape shape;
  std::span<const Segment> segments;
  std::span<KvCache* const> caches;  ///< one per segment
  Rows q, k, v, out;                 ///< heads side by side; `v` is unused if the shape is latent
  const Normalization* query_norm = nullptr;
  const Normalization* key_norm = nullptr;
  const Rotation* rotation = nullptr;
};

/// What matrix products and attention have had to do, whatever it took them.
struct Workload {
  size_t bytes = 0;     ///< of weights and state read
  size_t products = 0;  ///< multiply-adds

  Workload& operator+=(const Workload& more) { return *this = {bytes + more.bytes, products + more.products}; }
};

/// The operations that policies are written in. This is the boundary between a family's types and the kernels: it is
/// crossed once per matrix, and all that is behind it compiles once, whatever the number of families.
///
/// Call it, but do not derive from it: operations are added over time. Operands whose sizes disagree throw.
/// Unless an operation says otherwise, its output must not overlap its input.
class Ops : detail::NonCopyable {
 public:
  ~Ops() override = default;

  /// Since the last call.
  virtual Workload take_workload() = 0;

  /// Row i of `out` becomes row `indices[i]` of `table`.
  virtual void look_up(const Tensor& table, std::span<const Token> indices, Rows out) = 0;

  /// out = scale * in, or out += scale * in. They may be the same rows.
  virtual void copy(Rows in, Output out, float scale) = 0;
  void copy(Rows in, Output out) { copy(in, out, 1); }

  /// x *= factors, value by value; factors of width 1 scale whole rows.
  virtual void multiply(Rows x, Rows factors) = 0;
  virtual void activate(const Elementwise& function, Rows x) = 0;
  /// `in` and `out` may be the same rows.
  virtual void normalize(const Normalization& norm, Rows in, Rows out) = 0;
  virtual void rotate(const Rotation& rotation, std::span<const Segment> segments, Rows x) = 0;

  /// Several projections of one input, which is normalised and quantised once. An output may be the input's rows.
  virtual void project(Input in, std::span<const Projection> projections) = 0;
  void project(Input in, std::initializer_list<Projection> projections) { project(in, std::span(projections)); }
  void project(Input in, const Linear& linear, Output out) { project(in, {{&linear, out}}); }

  /// out = activation(gate(in)) * up(in)
  virtual void project_gated(Input in, const Linear& gate, const Linear& up, const Elementwise& activation,
                             Rows out) = 0;

  /// Matrix h of `stack` maps row r * stack.count + h of `in` to the same row of `out`.
  virtual void project_heads(Rows in, const Matrix& stack, Rows out) = 0;

  virtual void attend(const AttentionPass& pass) = 0;

  /// After `attend(pass)`: how row `row` weighted each position. `out` is [heads][the row's position + 1].
  virtual void attention_weights(const AttentionPass& pass, size_t row, Rows out) = 0;

  /// Overwrites `logits`.
  virtual void route(const RoutingRule& rule, Rows logits, Routing out) = 0;

  /// Row i of `out` is the product of choice i's matrix. `in` has a row for each choice, or for each row of `routing`.
  virtual void project_experts(Rows in, const Routing& routing, const Matrix& stack, Rows out) = 0;

  /// Says that `mix_experts` will follow. The experts on the CPU then work while a device runs what comes between.
  virtual void announce_experts(Rows /*in*/, const Routing& /*routing*/, const Experts& /*experts*/) {}

  /// out = the weighted sum of each row's experts, as one product per expert. `out` may be the input's rows.
  virtual void mix_experts(Input in, const Routing& routing, const Experts& experts, Output out) = 0;

  /// Causal depthwise convolution of one sequence's rows. `taps` is [length][width], the last tap meeting the current
  /// row. `history` holds the length - 1 rows before `in`, and is brought up to date.
  virtual void convolve(Vector taps, StateView history, Rows in, Rows out) = 0;

  /// `state` is [value_heads][key_size][value_size].
  virtual void delta_rule(const DeltaRule& rule, StateView state) = 0;
};

}  // namespace tfx
