// The CPU form of own::DeltaRule. Highway compiles this file once for each SIMD target.

#define TFX_SIMD_SOURCE "own_kernels/delta_rule.cpp"
#include "own_kernels/delta_rule.hpp"

#include <tfx/simd.hpp>

HWY_BEFORE_NAMESPACE();
namespace own::HWY_NAMESPACE {
namespace {

using namespace tfx::simd::HWY_NAMESPACE;

/// Passes every row over `vectors` vectors of one head's columns. `cells` holds their state, and stays in L1 meanwhile.
/// The pass that stores one row's change also finds what the state recalls for the next row's key.
template <size_t vectors>
void advance(const DeltaRule& op, size_t head, size_t column, tfx::Rows cells, tfx::Rows factors) {
  const size_t count = vectors == 1 ? cells.width : lanes, first_key = head / op.group() * cells.count;
  Sized<Floats> recalled[vectors], change[vectors], out[vectors];
  TFX_UNROLL
  for (size_t j = 0; j < vectors; ++j) recalled[j] = hn::Zero(f32);
  for (size_t i = 0; i < cells.count; ++i) {
    const Floats key = hn::Set(f32, op.k[0][first_key + i]);
    TFX_UNROLL
    for (size_t j = 0; j < vectors; ++j)
      recalled[j] = hn::MulAdd(load_up_to(&cells[i][j * lanes], count), key, recalled[j]);
  }
  for (size_t row = 0; row < op.q.count; ++row) {
    const float *q = &op.q[row][first_key], *k = &op.k[row][first_key];
    const float* next_k = &op.k[std::min(row + 1, op.q.count - 1)][first_key];
    const Floats decay = hn::Set(f32, factors[row][0]), strength = hn::Set(f32, factors[row][1]);
    TFX_UNROLL
    for (size_t j = 0; j < vectors; ++j) {
      const Floats value = load_up_to(&op.v[row][column + j * lanes], count);
      change[j] = hn::Mul(hn::NegMulAdd(recalled[j], decay, value), strength);
      recalled[j] = out[j] = hn::Zero(f32);
    }
    for (size_t i = 0; i < cells.count; ++i) {
      const Floats key = hn::Set(f32, k[i]), query = hn::Set(f32, q[i]), next_key = hn::Set(f32, next_k[i]);
      TFX_UNROLL
      for (size_t j = 0; j < vectors; ++j) {
        const Floats cell = hn::MulAdd(key, change[j], hn::Mul(load_up_to(&cells[i][j * lanes], count), decay));
        store_up_to(cell, &cells[i][j * lanes], count);
        out[j] = hn::MulAdd(cell, query, out[j]);
        recalled[j] = hn::MulAdd(cell, next_key, recalled[j]);
      }
    }
    TFX_UNROLL
    for (size_t j = 0; j < vectors; ++j) store_up_to(out[j], &op.out[row][column + j * lanes], count);
  }
}

void copy(tfx::Rows from, tfx::Rows to) {
  for (size_t row = 0; row < from.count; ++row) std::copy_n(from[row].data(), from.width, to[row].data());
}

void advance_head(const DeltaRule& op, size_t head, tfx::Rows factors, float* spare) {
  for (size_t row = 0; row < factors.count; ++row) {
    factors[row][0] = op.decay(row, head);
    factors[row][1] = op.strength(row, head);
  }
  const size_t keys = op.key_size(), size = op.value_size();
  const tfx::Rows state{&op.state.values[head * keys * size], keys, size, size};
  for (size_t first = 0, width = 0; first < size; first += width) {
    width = size - first >= 4 * lanes ? 4 * lanes : std::min(size - first, lanes);
    // In place, the rows of these columns compete for a few sets of the cache, so a long step works on a copy.
    const bool long_step = op.q.count >= 8;
    const tfx::Rows stored = state.columns(first, width),
                    cells = long_step ? tfx::Rows{spare, keys, width, width} : stored;
    if (long_step) copy(stored, cells);
    (width > lanes ? advance<4> : advance<1>)(op, head, head * size + first, cells, factors);
    if (long_step) copy(cells, stored);
  }
}

void run(const DeltaRule& op, tfx::Cpu& cpu) {
  if (op.q.count == 0) return;
  cpu.parallel(op.value_heads, [&](size_t begin, size_t end, tfx::Scratch& scratch) {
    const tfx::Rows factors{scratch.take<float>(2 * op.q.count).data(), op.q.count, 2, 2};
    float* spare = scratch.take<float>(op.key_size() * 4 * lanes).data();
    for (size_t head = begin; head < end; ++head) advance_head(op, head, factors, spare);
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
