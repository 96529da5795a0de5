#pragma once

// The operations whose state has a fixed size.

#include <cmath>

#include "tfx/backend/cpu/workspace.hpp"

namespace tfx::detail {

inline void convolve(Workspace& workspace, Vector taps, std::span<float> history, Rows in, Rows out) {
  require_convolution(taps, history, in, out);
  const Rows past{history.data(), history.size() / in.width, in.width, in.width};
  const auto row_at = [&](size_t i) { return i < past.count ? past[i] : in[i - past.count]; };
  workspace.for_rows(in.count, in.width, [&](size_t row, Arena& /*scratch*/) {
    std::ranges::fill(out[row], 0.0F);
    for (size_t tap = 0; tap <= past.count; ++tap) {
      workspace.kernels().add_product(&taps[tap * in.width], row_at(row + tap).data(), out[row]);
    }
  });
  for (size_t i = 0; in.count > 0 && i < past.count; ++i) std::ranges::copy(row_at(in.count + i), past[i].begin());
}

inline void delta_rule(Workspace& workspace, const DeltaRule& rule, std::span<float> state) {
  require_delta_rule(rule, state);
  const size_t heads = rule.value_heads, tokens = rule.q.count, shared = heads / rule.key_heads;
  const size_t key_size = rule.q.width / rule.key_heads, value_size = rule.v.width / heads;

  workspace.count(state.size_bytes(), 3 * state.size() * tokens);
  workspace.parallel(heads, [&](size_t begin, size_t end, Arena& scratch) {
    const auto decays = scratch.take<float>(tokens), strengths = scratch.take<float>(tokens);
    for (size_t head = begin; head < end; ++head) {
      const size_t key_head = head / shared, gate = key_head * 2 * shared + head % shared;
      for (size_t t = 0; t < tokens; ++t) {
        const float step = rule.gates[t][gate + shared] + rule.step_bias[head];
        decays[t] = std::exp(rule.decay[head] * (step > 20 ? step : std::log1p(std::exp(step))));
        strengths[t] = 1 / (1 + std::exp(-rule.gates[t][gate]));
      }
      workspace.kernels().delta_rule({.q = rule.q.columns(key_head * key_size, key_size),
                                      .k = rule.k.columns(key_head * key_size, key_size),
                                      .v = rule.v.columns(head * value_size, value_size),
                                      .out = rule.out.columns(head * value_size, value_size),
                                      .decays = decays.data(),
                                      .strengths = strengths.data(),
                                      .state = &state[head * key_size * value_size]});
    }
  });
}

}  // namespace tfx::detail
