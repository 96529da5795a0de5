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
    Floats sum = hn::Zero(f32);
    for (size_t tap = 0; tap <= past; ++tap) {
      const Floats x = load_up_to(input_row(op, past, row + tap) + i, n - i);
      sum = hn::MulAdd(load_up_to(&op.taps[tap * n + i], n - i), x, sum);
    }
    store_up_to(sum, &op.out[row][i], n - i);
  }
}

inline void run(const Convolve& op, Cpu& cpu) {
  const size_t rows = op.in.count, width = op.in.width, past = op.history.values.size() / width;
  cpu.for_rows(rows, width, [&](size_t row, Scratch& /*scratch*/) { convolve_row(op, past, row); });
  for (size_t i = 0; rows > 0 && i < past; ++i)
    std::copy_n(input_row(op, past, rows + i), width, input_row(op, past, i));
}

/// The delta rule for one value head.
struct DeltaHead {
  Rows q, k, v, out;
  const float *decays, *strengths;  ///< for each row, exp(g) and beta
  float* state;                     ///< [k.width][v.width]
};

/// Passes all the tokens over a few columns of the state, which stay in L1 meanwhile. Columns do not interact.
/// `last` is the number of columns in the last vector.
template <size_t vectors>
HWY_INLINE void delta_columns(const DeltaHead& task, size_t column, size_t last) {
  const size_t key_size = task.k.width, stride = task.v.width;
  for (size_t t = 0; t < task.k.count; ++t) {
    const float* k = task.k[t].data();
    const float* q = task.q[t].data();
    const Floats decay = hn::Set(f32, task.decays[t]);
    Sized<Floats> update[vectors], out[vectors];
    TFX_UNROLL
    for (size_t v = 0; v < vectors; ++v) update[v] = out[v] = hn::Zero(f32);

    for (size_t i = 0; i < key_size; ++i) {
      TFX_UNROLL
      for (size_t v = 0; v < vectors; ++v) {
        update[v] =
            hn::MulAdd(load_up_to(task.state + i * stride + column + v * lanes, last), hn::Set(f32, k[i]), update[v]);
      }
    }
    TFX_UNROLL
    for (size_t v = 0; v < vectors; ++v) {
      const Floats value = load_up_to(&task.v[t][column + v * lanes], last);
      update[v] = hn::Mul(hn::NegMulAdd(update[v], decay, value), hn::Set(f32, task.strengths[t]));
    }
    for (size_t i = 0; i < key_size; ++i) {
      const Floats key = hn::Set(f32, k[i]), query = hn::Set(f32, q[i]);
      TFX_UNROLL
      for (size_t v = 0; v < vectors; ++v) {
        float* cell = task.state + i * stride + column + v * lanes;
        const Floats state = hn::MulAdd(key, update[v], hn::Mul(load_up_to(cell, last), decay));
        store_up_to(state, cell, last);
        out[v] = hn::MulAdd(state, query, out[v]);
      }
    }
    TFX_UNROLL
    for (size_t v = 0; v < vectors; ++v) store_up_to(out[v], &task.out[t][column + v * lanes], last);
  }
}

inline void delta_head(const DeltaHead& task) {
  constexpr size_t vectors = 4;
  size_t column = 0;
  for (; column + vectors * lanes <= task.v.width; column += vectors * lanes) {
    delta_columns<vectors>(task, column, lanes);
  }
  for (; column < task.v.width; column += lanes) delta_columns<1>(task, column, task.v.width - column);
}

inline void run(const DeltaRule& op, Cpu& cpu) {
  const size_t tokens = op.q.count, shared = op.value_heads / op.key_heads;
  const size_t key_size = op.key_size(), value_size = op.value_size();
  cpu.parallel(op.value_heads, [&](size_t begin, size_t end, Scratch& scratch) {
    const auto decays = scratch.take<float>(tokens), strengths = scratch.take<float>(tokens);
    for (size_t head = begin; head < end; ++head) {
      const size_t key_head = head / shared, gate = key_head * 2 * shared + head % shared;
      for (size_t t = 0; t < tokens; ++t) {
        const float step = op.gates[t][gate + shared] + op.step_bias[head];
        decays[t] = std::exp(op.decay[head] * (step > 20 ? step : std::log1p(std::exp(step))));
        strengths[t] = 1 / (1 + std::exp(-op.gates[t][gate]));
      }
      delta_head({.q = op.q.columns(key_head * key_size, key_size),
                  .k = op.k.columns(key_head * key_size, key_size),
                  .v = op.v.columns(head * value_size, value_size),
                  .out = op.out.columns(head * value_size, value_size),
                  .decays = decays.data(),
                  .strengths = strengths.data(),
                  .state = &op.state.values[head * key_size * value_size]});
    }
  });
}

}  // namespace tfx::op::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tfx::op {
TFX_INLINE TFX_EXPORT(Convolve);
TFX_INLINE TFX_EXPORT(DeltaRule);
}  // namespace tfx::op
#endif

#endif
