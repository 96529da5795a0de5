// The CPU form of own::DeltaRule. Highway compiles this file once for each SIMD target.

#define TFX_SIMD_SOURCE "own_kernels/delta_rule.cpp"
#include "own_kernels/delta_rule.hpp"

#include <tfx/simd.hpp>

HWY_BEFORE_NAMESPACE();
namespace own::HWY_NAMESPACE {
namespace {

using namespace tfx::simd::HWY_NAMESPACE;

/// Passes every row over `vectors` vectors of one head's columns, which stay in L1 meanwhile. Each has `count` columns.
template <size_t vectors>
HWY_INLINE void advance(const DeltaRule& op, size_t head, size_t column, size_t count, const float* decays,
                        const float* strengths) {
  const size_t keys = op.key_size(), width = op.value_size(), first_key = head / op.group() * keys;
  float* state = &op.state.values[head * keys * width + column];
  for (size_t row = 0; row < op.q.count; ++row) {
    const float *q = &op.q[row][first_key], *k = &op.k[row][first_key], *v = &op.v[row][head * width + column];
    const Floats decay = hn::Set(f32, decays[row]);
    Sized<Floats> change[vectors], out[vectors];
    TFX_UNROLL
    for (size_t j = 0; j < vectors; ++j) change[j] = out[j] = hn::Zero(f32);
    for (size_t i = 0; i < keys; ++i) {
      TFX_UNROLL
      for (size_t j = 0; j < vectors; ++j) {
        change[j] = hn::MulAdd(load_up_to(state + i * width + j * lanes, count), hn::Set(f32, k[i]), change[j]);
      }
    }
    TFX_UNROLL
    for (size_t j = 0; j < vectors; ++j) {
      const Floats missing = hn::NegMulAdd(change[j], decay, load_up_to(v + j * lanes, count));
      change[j] = hn::Mul(missing, hn::Set(f32, strengths[row]));
    }
    for (size_t i = 0; i < keys; ++i) {
      const Floats key = hn::Set(f32, k[i]), query = hn::Set(f32, q[i]);
      TFX_UNROLL
      for (size_t j = 0; j < vectors; ++j) {
        float* cells = state + i * width + j * lanes;
        const Floats updated = hn::MulAdd(key, change[j], hn::Mul(load_up_to(cells, count), decay));
        store_up_to(updated, cells, count);
        out[j] = hn::MulAdd(updated, query, out[j]);
      }
    }
    TFX_UNROLL
    for (size_t j = 0; j < vectors; ++j) store_up_to(out[j], &op.out[row][head * width + column + j * lanes], count);
  }
}

void run(const DeltaRule& op, tfx::Cpu& cpu) {
  cpu.parallel(op.value_heads, [&](size_t begin, size_t end, tfx::Scratch& scratch) {
    float *decays = scratch.take<float>(op.q.count).data(), *strengths = scratch.take<float>(op.q.count).data();
    for (size_t head = begin; head < end; ++head) {
      for (size_t row = 0; row < op.q.count; ++row) {
        decays[row] = op.decay(row, head);
        strengths[row] = op.strength(row, head);
      }
      const size_t width = op.value_size();
      size_t column = 0;
      for (; column + 4 * lanes <= width; column += 4 * lanes) advance<4>(op, head, column, lanes, decays, strengths);
      for (; column < width; column += lanes) advance<1>(op, head, column, width - column, decays, strengths);
    }
  });
}

}  // namespace
}  // namespace own::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace own {
TFX_EXPORT(DeltaRule);
}  // namespace own
#endif
