#pragma once

#include <cmath>
#include <tfx/backend/kernel.hpp>

namespace own {

/// The gated delta rule for one sequence's rows. Each value head has a matrix S, and for each row
/// S = decay S; S += k (strength (v - Sᵀk))ᵀ; out = Sᵀq.
struct DeltaRule {
  size_t key_heads, value_heads;
  tfx::Vector rates, step_bias;  ///< [value_heads]
  tfx::Rows q, k, v;
  tfx::Rows gates;  ///< for each key head, the strengths of its value heads and then their steps, as logits
  tfx::Rows out;
  tfx::StateView state;  ///< [value_heads][key_size][value_size]

  void operands(tfx::Operands& operands) {
    operands.read(rates, step_bias, q, k, v, gates);
    operands.update(state);
    operands.overwrite(out);
  }
  tfx::Workload workload() const { return {state.values.size_bytes(), 3 * state.values.size() * q.count}; }
  void run(tfx::Cpu& cpu) const;

  // The CPU form and the CUDA form share the rest.

  TFX_HOST_DEVICE size_t key_size() const { return q.width / key_heads; }
  TFX_HOST_DEVICE size_t value_size() const { return v.width / value_heads; }
  /// The number of value heads that share a key head.
  TFX_HOST_DEVICE size_t group() const { return value_heads / key_heads; }

  TFX_HOST_DEVICE float strength(size_t row, size_t head) const {
    return 1 / (1 + expf(-gates[row][head / group() * group() + head]));
  }
  TFX_HOST_DEVICE float decay(size_t row, size_t head) const {
    const float step = gates[row][(head / group() + 1) * group() + head] + step_bias[head];
    return expf(rates[head] * (fmaxf(step, 0) + log1pf(expf(-fabsf(step)))));  // The softplus cannot overflow.
  }
};

}  // namespace own
