// The CPU forms of the operations whose state has a fixed size, written as a user's kernel would be.

#if defined(TFX_SIMD_RECURRENCE) == defined(HWY_TARGET_TOGGLE)
#ifdef TFX_SIMD_RECURRENCE
#undef TFX_SIMD_RECURRENCE
#else
#define TFX_SIMD_RECURRENCE
#endif

#include <cmath>

#include "tfx/backend/cpu/simd/vocabulary.hpp"
#include "tfx/backend/operations/recurrence.hpp"

// Needs highway.h first.
#include <hwy/contrib/math/math-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tfx::op::HWY_NAMESPACE {

using namespace simd::HWY_NAMESPACE;

/// Row `i` of the history followed by the input.
HWY_INLINE float* input_row(const Convolve& op, size_t past, size_t i) {
  return i < past ? &op.history.values[i * op.in.width] : op.in[i - past].data();
}

inline void convolve_row(const Convolve& op, size_t past, size_t row) {
  const size_t n = op.in.width;
  for (size_t i = 0; i < n; i += lanes) {
    Floats sum = op.bias.empty() ? hn::Zero(f32) : load_up_to(&op.bias[i], n - i);
    for (size_t tap = 0; tap <= past; ++tap) {
      const Floats x = load_up_to(input_row(op, past, row + tap) + i, n - i);
      sum = hn::MulAdd(load_up_to(&op.taps[tap * n + i], n - i), x, sum);
    }
    store_up_to(sum, &op.out[row][i], n - i);
  }
}

inline void run(const Convolve& op, Cpu& cpu) {
  const size_t rows = op.in.count, width = op.in.width, past = op.history.values.size() / width;
  cpu.for_rows(rows, width, [&](size_t row, Scratch& /*scratch*/) {
    convolve_row(op, past, row);
    cpu.kernels().activate(op.activation, op.out[row]);
  });
  for (size_t i = 0; rows > 0 && i < past; ++i)
    std::copy_n(input_row(op, past, rows + i), width, input_row(op, past, i));
}

// The recurrences below keep a matrix for each head, whose columns do not interact. So a strip of columns stays in L1
// while all the tokens pass over it. A cell meets the same operations in the same order however the tokens are cut into
// steps, which keeps the results independent of the batch size.

/// A decay below e to this power counts as 0. It would only make subnormal numbers, which are slow.
inline constexpr float least_log_decay = -60;

inline float decay_from_log(float log) { return log < least_log_decay ? 0 : std::exp(log); }
inline float softplus(float x) { return x > 20 ? x : std::log1p(std::exp(x)); }
inline float logistic(float x) { return 1 / (1 + std::exp(-x)); }

/// One head's share of a recurrence. Each token decays the state, adds k times a row of updates, and reads it with q.
struct Head {
  Rows q, k, v, out;
  Rows decays;             ///< for each token, one factor, or one for each channel of k
  const float* strengths;  ///< for each token, the factor of its update
  float* state;            ///< [k.width][v.width]
};

/// Some columns of a head's state: `vectors` whole vectors or, if that is 1, at most one.
template <size_t vectors>
struct Strip {
  Rows cells;
  size_t column;  ///< the first one's index in the head

  HWY_INLINE Floats load(const float* row, size_t v) const { return load_up_to(row + v * lanes, count()); }
  HWY_INLINE void store(Floats value, float* row, size_t v) const { store_up_to(value, row + v * lanes, count()); }
  HWY_INLINE size_t count() const { return vectors == 1 ? cells.width : lanes; }
};

inline void copy_rows(Rows from, Rows to) {
  for (size_t row = 0; row < from.count; ++row) std::ranges::copy(from[row], to[row].begin());
}

/// Runs a `Recurrence` on each strip of a head. The rows of a strip in place compete for a few sets of the cache, so
/// many tokens work on a copy without gaps.
template <class Recurrence>
void run_strips(const Recurrence& recurrence, const Head& head, Scratch& scratch) {
  constexpr size_t vectors = 4, tokens_worth_a_copy = 8;
  const Rows state{head.state, head.k.width, head.v.width, head.v.width};
  // Memory delivers a state several times as fast in the order of its addresses as strip by strip.
  detail::prefetch_floats({head.state, state.count * state.width});
  for (size_t first = 0; first < state.width;) {
    const Scratch::Scope scope(scratch);
    const size_t left = state.width - first, width = left >= vectors * lanes ? vectors * lanes : std::min(left, lanes);
    const bool copied = head.k.count >= tokens_worth_a_copy && width < state.width;
    const Rows stored = state.columns(first, width);
    const Rows cells = copied ? detail::take_rows(scratch, state.count, width) : stored;
    if (copied) copy_rows(stored, cells);
    width > lanes ? recurrence(head, Strip<vectors>{cells, first}) : recurrence(head, Strip<1>{cells, first});
    if (copied) copy_rows(cells, stored);
    first += width;
  }
}

/// Asks for a later token's operands. They are too far apart for the hardware to foresee.
HWY_INLINE void prefetch_token(const Head& head, size_t t, size_t first, size_t width) {
  if (t >= head.k.count) return;
  for (const Rows& rows : {head.q, head.k, head.v.columns(first, width), head.out.columns(first, width)}) {
    detail::prefetch_floats(rows[t]);
  }
}

/// The delta rule. A token's update needs what the state recalls for its key, so the pass that stores one token's
/// update also recalls for the next.
template <bool by_channel>
struct Delta {
  /// The keys as the state meets them before it decays: times each channel's decay, if the channels have their own.
  Rows probes;

  template <size_t vectors>
  HWY_NOINLINE void operator()(const Head& head, const Strip<vectors> strip) const {
    Sized<Floats> recalled[vectors];
    TFX_UNROLL
    for (size_t v = 0; v < vectors; ++v) recalled[v] = hn::Zero(f32);
    for (size_t i = 0; i < strip.cells.count; ++i) {
      const Floats probe = hn::Set(f32, probes[0][i]);
      TFX_UNROLL
      for (size_t v = 0; v < vectors; ++v) {
        recalled[v] = hn::MulAdd(strip.load(strip.cells[i].data(), v), probe, recalled[v]);
      }
    }
    for (size_t t = 0; t + 1 < head.k.count; ++t) {
      prefetch_token(head, t + 2, strip.column, strip.cells.width);
      advance<true>(head, strip, t, recalled);
    }
    advance<false>(head, strip, head.k.count - 1, recalled);
  }

  template <bool has_next, size_t vectors>
  HWY_INLINE void advance(const Head& head, const Strip<vectors> strip, size_t t, Sized<Floats>* recalled) const {
    const float *q = head.q[t].data(), *k = head.k[t].data(), *decays = head.decays[t].data();
    const float* next_probe = probes[has_next ? t + 1 : t].data();
    const Floats common_decay = hn::Set(f32, by_channel ? 1 : decays[0]), strength = hn::Set(f32, head.strengths[t]);
    Sized<Floats> update[vectors], out[vectors];
    TFX_UNROLL
    for (size_t v = 0; v < vectors; ++v) {
      update[v] = hn::Mul(hn::NegMulAdd(recalled[v], common_decay, strip.load(&head.v[t][strip.column], v)), strength);
      recalled[v] = out[v] = hn::Zero(f32);
    }
    for (size_t i = 0; i < strip.cells.count; ++i) {
      const Floats decay = by_channel ? hn::Set(f32, decays[i]) : common_decay;
      const Floats key = hn::Set(f32, k[i]), query = hn::Set(f32, q[i]), probe = hn::Set(f32, next_probe[i]);
      float* row = strip.cells[i].data();
      TFX_UNROLL
      for (size_t v = 0; v < vectors; ++v) {
        const Floats cell = hn::MulAdd(key, update[v], hn::Mul(strip.load(row, v), decay));
        strip.store(cell, row, v);
        out[v] = hn::MulAdd(cell, query, out[v]);
        if constexpr (has_next) recalled[v] = hn::MulAdd(cell, probe, recalled[v]);
      }
    }
    TFX_UNROLL
    for (size_t v = 0; v < vectors; ++v) strip.store(out[v], &head.out[t][strip.column], v);
  }
};

inline void run(const DeltaRule& op, Cpu& cpu) {
  const size_t tokens = op.q.count, shared = op.value_heads / op.key_heads;
  const size_t key_size = op.key_size(), value_size = op.value_size();
  if (tokens == 0) return;
  cpu.parallel(op.value_heads, [&](size_t begin, size_t end, Scratch& scratch) {
    const Rows decays = detail::take_rows(scratch, tokens, 1);
    const auto strengths = scratch.take<float>(tokens);
    for (size_t h = begin; h < end; ++h) {
      const size_t key_head = h / shared, gate = key_head * 2 * shared + h % shared;
      for (size_t t = 0; t < tokens; ++t) {
        decays[t][0] = decay_from_log(op.decay[h] * softplus(op.gates[t][gate + shared] + op.step_bias[h]));
        strengths[t] = logistic(op.gates[t][gate]);
      }
      const Head head{.q = op.q.columns(key_head * key_size, key_size),
                      .k = op.k.columns(key_head * key_size, key_size),
                      .v = op.v.columns(h * value_size, value_size),
                      .out = op.out.columns(h * value_size, value_size),
                      .decays = decays,
                      .strengths = strengths.data(),
                      .state = &op.state.values[h * key_size * value_size]};
      run_strips(Delta<false>{head.k}, head, scratch);
    }
  });
}

/// The logarithms of some channels' decays, from their steps with the bias added.
HWY_INLINE Floats log_decays(Floats steps, float rate, float lower_bound) {
  if (lower_bound != 0) {
    const Floats odds = hn::Exp(f32, hn::Min(hn::Mul(steps, hn::Set(f32, rate)), hn::Set(f32, 80)));
    return hn::Div(hn::Set(f32, lower_bound), hn::Add(odds, hn::Set(f32, 1)));
  }
  const Floats excess = hn::Log1p(f32, hn::Exp(f32, hn::Max(hn::Neg(hn::Abs(steps)), hn::Set(f32, -80))));
  return hn::Mul(hn::Add(hn::ZeroIfNegative(steps), excess), hn::Set(f32, rate));
}

HWY_INLINE Floats decays_from_logs(Floats logs) {
  const Floats least = hn::Set(f32, least_log_decay);
  return hn::IfThenZeroElse(hn::Lt(logs, least), hn::Exp(f32, hn::Max(logs, least)));
}

/// Computes one token's decays in one head, and its key times those.
inline void decay_channels(const ChannelDeltaRule& op, size_t t, size_t head, float* decays, float* probes) {
  for (size_t i = 0, size = op.size(); i < size; i += lanes) {
    const size_t channel = head * size + i, left = size - i;
    const Floats steps = hn::Add(load_up_to(&op.steps[t][channel], left), load_up_to(&op.step_bias[channel], left));
    const Floats decay = decays_from_logs(log_decays(steps, op.decay[head], op.lower_bound));
    store_up_to(decay, decays + i, left);
    store_up_to(hn::Mul(decay, load_up_to(&op.k[t][channel], left)), probes + i, left);
  }
}

inline void run(const ChannelDeltaRule& op, Cpu& cpu) {
  const size_t tokens = op.q.count, size = op.size();
  if (tokens == 0) return;
  cpu.parallel(op.decay.size(), [&](size_t begin, size_t end, Scratch& scratch) {
    const auto strengths = scratch.take<float>(tokens);
    const Rows decays = detail::take_rows(scratch, tokens, size), probes = detail::take_rows(scratch, tokens, size);
    for (size_t h = begin; h < end; ++h) {
      const size_t first = h * size;
      for (size_t t = 0; t < tokens; ++t) {
        strengths[t] = logistic(op.strengths[t][h]);
        decay_channels(op, t, h, decays[t].data(), probes[t].data());
      }
      const Head head{.q = op.q.columns(first, size),
                      .k = op.k.columns(first, size),
                      .v = op.v.columns(first, size),
                      .out = op.out.columns(first, size),
                      .decays = decays,
                      .strengths = strengths.data(),
                      .state = &op.state.values[first * size]};
      run_strips(Delta<true>{probes}, head, scratch);
    }
  });
}

/// Mamba-2's scan, with c as the query, b as the key and x as the value. Its update does not depend on the state.
struct Scan {
  float skip;

  template <size_t vectors>
  HWY_NOINLINE void operator()(const Head& head, const Strip<vectors> strip) const {
    for (size_t t = 0; t < head.k.count; ++t) {
      prefetch_token(head, t + 2, strip.column, strip.cells.width);
      const float *q = head.q[t].data(), *k = head.k[t].data();
      const Floats decay = hn::Set(f32, head.decays[t][0]);
      Sized<Floats> update[vectors], out[vectors];
      TFX_UNROLL
      for (size_t v = 0; v < vectors; ++v) {
        const Floats x = strip.load(&head.v[t][strip.column], v);
        update[v] = hn::Mul(x, hn::Set(f32, head.strengths[t]));
        out[v] = hn::Mul(x, hn::Set(f32, skip));
      }
      for (size_t i = 0; i < strip.cells.count; ++i) {
        const Floats key = hn::Set(f32, k[i]), query = hn::Set(f32, q[i]);
        float* row = strip.cells[i].data();
        TFX_UNROLL
        for (size_t v = 0; v < vectors; ++v) {
          const Floats cell = hn::MulAdd(key, update[v], hn::Mul(strip.load(row, v), decay));
          strip.store(cell, row, v);
          out[v] = hn::MulAdd(cell, query, out[v]);
        }
      }
      TFX_UNROLL
      for (size_t v = 0; v < vectors; ++v) strip.store(out[v], &head.out[t][strip.column], v);
    }
  }
};

inline void run(const SelectiveScan& op, Cpu& cpu) {
  const size_t tokens = op.x.count, head_size = op.head_size(), state_size = op.state_size();
  cpu.parallel(op.heads(), [&](size_t begin, size_t end, Scratch& scratch) {
    const Rows decays = detail::take_rows(scratch, tokens, 1);
    const auto steps = scratch.take<float>(tokens);
    for (size_t h = begin; h < end; ++h) {
      for (size_t t = 0; t < tokens; ++t) {
        steps[t] = softplus(op.steps[t][h] + op.step_bias[h]);
        decays[t][0] = decay_from_log(op.decay[h] * steps[t]);
      }
      const size_t group = h / (op.heads() / op.groups);
      const Head head{.q = op.c.columns(group * state_size, state_size),
                      .k = op.b.columns(group * state_size, state_size),
                      .v = op.x.columns(h * head_size, head_size),
                      .out = op.out.columns(h * head_size, head_size),
                      .decays = decays,
                      .strengths = steps.data(),
                      .state = &op.state.values[h * state_size * head_size]};
      run_strips(Scan{op.skip[h]}, head, scratch);
    }
  });
}

}  // namespace tfx::op::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tfx::op {
TFX_INLINE TFX_EXPORT(Convolve);
TFX_INLINE TFX_EXPORT(DeltaRule);
TFX_INLINE TFX_EXPORT(ChannelDeltaRule);
TFX_INLINE TFX_EXPORT(SelectiveScan);
}  // namespace tfx::op
#endif

#endif
