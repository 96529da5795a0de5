#pragma once

// The operations whose state has a fixed size. Each takes the rows of one sequence.

#include "tfx/backend/checks.hpp"
#include "tfx/backend/kernel.hpp"

namespace tfx::op {

/// A causal depthwise convolution: out = activation(taps ∗ in + bias).
struct Convolve {
  Vector taps;        ///< [length][width]; the last tap meets the current row
  StateView history;  ///< the length - 1 rows before `in`, which it brings up to date
  Rows in, out;
  Vector bias{};             ///< [width], or empty
  Elementwise activation{};  ///< one that the backend knows, not a callback

  void operands(Operands& operands) {
    operands.read(taps, in, bias);
    operands.update(history);
    operands.overwrite(out);
  }
  void check() const {
    detail::require_shape("Convolve", out, in.count, in.width);
    detail::require(in.width > 0 && taps.size() % in.width == 0 && history.values.size() + in.width == taps.size(),
                    "Convolve", "the taps and the history do not fit the rows");
    detail::require(bias.empty() || bias.size() == in.width, "Convolve", "the bias does not fit the rows");
    detail::require(!activation.needs_host() && !activation.sees_up(), "Convolve",
                    "the activation must be a built-in function of one value");
  }
  void run(Cpu& cpu) const;
};

/// The gated delta rule. For each value head, with S of key_size x value_size:
/// S *= exp(decay * softplus(a + step_bias)); S += k (sigmoid(b) (v - Sᵀk))ᵀ; out = Sᵀq.
struct DeltaRule {
  size_t key_heads = 0, value_heads = 0;
  Vector decay, step_bias;  ///< [value_heads]
  Rows q, k, v;
  Rows gates;  ///< for each key head, the b of its value heads and then their a
  Rows out;
  StateView state;  ///< [value_heads][key_size][value_size]

  /// The size of one head's keys.
  constexpr size_t key_size() const { return q.width / key_heads; }
  /// The size of one head's values.
  constexpr size_t value_size() const { return v.width / value_heads; }

  void operands(Operands& operands) {
    operands.read(decay, step_bias, q, k, v, gates);
    operands.update(state);
    operands.overwrite(out);
  }
  void check() const {
    detail::require(key_heads > 0 && value_heads > 0 && value_heads % key_heads == 0 && decay.size() == value_heads &&
                        step_bias.size() == value_heads,
                    "DeltaRule", "the numbers of heads disagree");
    detail::require_shape("DeltaRule", k, q.count, key_heads * key_size());
    detail::require_shape("DeltaRule", v, q.count, value_heads * value_size());
    detail::require_shape("DeltaRule", out, q.count, v.width);
    detail::require_shape("DeltaRule", gates, q.count, 2 * value_heads);
    detail::require(state.values.size() == key_size() * v.width, "DeltaRule", "the state does not fit the heads");
  }
  Workload workload() const { return {state.values.size_bytes(), 3 * state.values.size() * q.count}; }
  void run(Cpu& cpu) const;
};

/// The delta rule with a decay for each channel of the keys. For each head, with S of size x size:
/// S = diag(exp(g)) S; S += k (sigmoid(strength) (v - Sᵀk))ᵀ; out = Sᵀq.
/// With x = step + step_bias, g is decay * softplus(x), or lower_bound * sigmoid(-decay * x) if there is such a bound.
struct ChannelDeltaRule {
  Vector decay;           ///< [heads], negative
  Vector step_bias;       ///< [heads][size]
  float lower_bound = 0;  ///< of g: negative, or 0 for none
  Rows q, k, v, steps;    ///< [heads][size]
  Rows strengths;         ///< [heads]
  Rows out;
  StateView state;  ///< [heads][size of a key][size of a value]

  /// The size of one head.
  constexpr size_t size() const { return q.width / decay.size(); }

  void operands(Operands& operands) {
    operands.read(decay, step_bias, q, k, v, steps, strengths);
    operands.update(state);
    operands.overwrite(out);
  }
  void check() const {
    detail::require(!decay.empty() && step_bias.size() == q.width, "ChannelDeltaRule", "the numbers of heads disagree");
    for (const Rows& rows : {q, k, v, steps, out}) {
      detail::require_shape("ChannelDeltaRule", rows, q.count, decay.size() * size());
    }
    detail::require_shape("ChannelDeltaRule", strengths, q.count, decay.size());
    detail::require(state.values.size() == size() * v.width, "ChannelDeltaRule", "the state does not fit the heads");
  }
  Workload workload() const { return {state.values.size_bytes(), 3 * state.values.size() * q.count}; }
  void run(Cpu& cpu) const;
};

/// Mamba-2's selective scan. For each head, with S of state_size x head_size and Δ = softplus(step + step_bias):
/// S = exp(decay Δ) S + b (Δ x)ᵀ; out = Sᵀc + skip x. The consecutive heads of a group share b and c.
struct SelectiveScan {
  size_t groups = 0;
  Vector decay, step_bias, skip;  ///< [heads]; the paper calls the first A and the last D
  Rows x;                         ///< [heads][head_size]
  Rows b, c;                      ///< [groups][state_size]
  Rows steps;                     ///< [heads]
  Rows out;
  StateView state;  ///< [heads][state_size][head_size]

  /// The number of heads.
  constexpr size_t heads() const { return decay.size(); }
  /// The channels of one head.
  constexpr size_t head_size() const { return x.width / heads(); }
  /// The floats that each channel keeps.
  constexpr size_t state_size() const { return b.width / groups; }

  void operands(Operands& operands) {
    operands.read(decay, step_bias, skip, x, b, c, steps);
    operands.update(state);
    operands.overwrite(out);
  }
  void check() const {
    detail::require(
        groups > 0 && heads() > 0 && heads() % groups == 0 && step_bias.size() == heads() && skip.size() == heads(),
        "SelectiveScan", "the numbers of heads disagree");
    for (const Rows& rows : {x, out}) detail::require_shape("SelectiveScan", rows, x.count, heads() * head_size());
    for (const Rows& rows : {b, c}) detail::require_shape("SelectiveScan", rows, x.count, groups * state_size());
    detail::require_shape("SelectiveScan", steps, x.count, heads());
    detail::require(state.values.size() == state_size() * x.width, "SelectiveScan", "the state does not fit the heads");
  }
  Workload workload() const { return {state.values.size_bytes(), 2 * state.values.size() * x.count}; }
  void run(Cpu& cpu) const;
};

}  // namespace tfx::op
