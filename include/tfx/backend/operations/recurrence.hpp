#pragma once

// The operations whose state has a fixed size. Each takes the rows of one sequence.

#include "tfx/backend/checks.hpp"
#include "tfx/backend/kernel.hpp"

namespace tfx::op {

/// A causal depthwise convolution.
struct Convolve {
  Vector taps;        ///< [length][width]; the last tap meets the current row
  StateView history;  ///< the length - 1 rows before `in`, which it brings up to date
  Rows in, out;

  void operands(Operands& operands) {
    operands.read(taps, in);
    operands.update(history);
    operands.overwrite(out);
  }
  void check() const {
    detail::require_shape("Convolve", out, in.count, in.width);
    detail::require(in.width > 0 && taps.size() % in.width == 0 && history.values.size() + in.width == taps.size(),
                    "Convolve", "the taps and the history do not fit the rows");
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

  constexpr size_t key_size() const { return q.width / key_heads; }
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

}  // namespace tfx::op
