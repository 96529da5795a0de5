// The gated delta rule, token by token. Columns of the state are independent, so a few at a time stay in L1 while all
// the tokens pass.

#if defined(TFX_SIMD_DELTA_RULE) == defined(HWY_TARGET_TOGGLE)
#ifdef TFX_SIMD_DELTA_RULE
#undef TFX_SIMD_DELTA_RULE
#else
#define TFX_SIMD_DELTA_RULE
#endif

#include "tfx/backend/cpu/simd/vectors.hpp"

HWY_BEFORE_NAMESPACE();
namespace tfx::detail::HWY_NAMESPACE {

/// `last` is the number of columns in the last vector.
template <size_t vectors>
HWY_INLINE void delta_columns(const DeltaTask& task, size_t column, size_t last) {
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

inline void delta_rule(const DeltaTask& task) {
  constexpr size_t vectors = 4;
  size_t column = 0;
  for (; column + vectors * lanes <= task.v.width; column += vectors * lanes) {
    delta_columns<vectors>(task, column, lanes);
  }
  for (; column < task.v.width; column += lanes) delta_columns<1>(task, column, task.v.width - column);
}

}  // namespace tfx::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
