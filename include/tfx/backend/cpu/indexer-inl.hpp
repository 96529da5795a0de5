#pragma once

// The CPU forms of what an indexer does: pooling blocks of rows into keys, scoring the keys and listing the best.

#include <bit>

#include "tfx/backend/cpu/cache_row.hpp"
#include "tfx/backend/cpu/cpu.hpp"
#include "tfx/backend/operations/sparse_attention.hpp"

namespace tfx {
namespace detail {

/// An integer that sorts as the score does. Unlike floats, these have a strict order even if some scores are NaN.
inline uint32_t rank_of(float score) {
  const auto bits = std::bit_cast<uint32_t>(score);
  return bits >> 31 != 0 ? ~bits : bits | uint32_t{1} << 31;
}

/// Calls `take` with the indices of the `budget` largest scores in ascending order. There must be more scores than
/// that.
template <class Take>
void for_best(std::span<const float> scores, size_t budget, Scratch& scratch, const Take& take) {
  const auto ranks = scratch.take<uint32_t>(scores.size());
  std::ranges::transform(scores, ranks.begin(), rank_of);
  std::ranges::nth_element(ranks, ranks.begin() + static_cast<ptrdiff_t>(budget - 1), std::greater{});
  const uint32_t lowest = ranks[budget - 1];
  auto ties = std::ranges::count(ranks.first(budget), lowest);
  for (size_t i = 0; i < scores.size(); ++i) {
    const uint32_t rank = rank_of(scores[i]);
    if (rank > lowest || (rank == lowest && ties-- > 0)) take(i);
  }
}

/// Writes one row's selection. The scores are read only if the row sees more entries than its budget.
inline void list_selection(const op::SelectKeys& op, size_t row, std::span<const float> scores, Scratch& scratch) {
  using Listing = op::SelectKeys::Listing;
  const size_t position = op.position + row, seen = op.keys.end_for(position);
  const size_t run = op.listing == Listing::entries ? 1 : op.keys.block;
  auto next = op.out[row].begin();
  const auto list = [&](size_t first, size_t end) {
    for (size_t i = first; i < end; ++i) *next++ = static_cast<float>(i);
  };
  if (seen <= op.budget) {
    list(0, seen * run);
  } else {
    for_best(scores.first(seen), op.budget, scratch, [&](size_t entry) { list(entry * run, (entry + 1) * run); });
  }
  if (op.listing == Listing::positions_and_tail) list(seen * run, position + 1);
  std::fill(next, op.out[row].end(), -1.0F);
}

}  // namespace detail

TFX_INLINE void op::PoolBlocks::run(Cpu& cpu) const {
  const size_t stride = values_per_row(), size = out.width;
  cpu.for_rows(out.count, 8 * block * stride, [&](size_t i, Scratch& scratch) {
    const size_t own = (first_block + i) * block, first = overlapping && own > 0 ? own - block : own;
    const size_t count = own + block - first;
    const Rows values = detail::take_rows(scratch, count, size), logits = detail::take_rows(scratch, count, size);
    const auto peaks = scratch.take<float>(size), totals = scratch.take<float>(size);
    std::ranges::fill(peaks, -HUGE_VALF);
    for (size_t t = 0; t < count; ++t) {
      const detail::CacheRow row(rows.shape, rows.entries, first + t, 0);
      const size_t half = overlapping && first + t >= own ? size : 0;
      for (size_t c = 0; c < size; ++c) {
        values[t][c] = row.key(half + c);
        logits[t][c] = bias.empty() ? 0 : row.key(stride + half + c) + bias[t % block * stride + half + c];
        peaks[c] = std::max(peaks[c], logits[t][c]);
      }
    }
    std::ranges::fill(totals, 0.0F);
    std::ranges::fill(out[i], 0.0F);
    for (size_t t = 0; t < count; ++t) {
      for (size_t c = 0; c < size; ++c) totals[c] += logits[t][c] = std::exp(logits[t][c] - peaks[c]);
      cpu.kernels().add_product(values[t].data(), logits[t].data(), out[i]);
    }
    for (size_t c = 0; c < size; ++c) out[i][c] /= totals[c];
  });
}

TFX_INLINE void op::SelectKeys::run(Cpu& cpu) const {
  constexpr size_t tile = detail::KvLayout::tile;
  constexpr size_t rows_at_once = 16;  // They pass over a tile of keys while it is in L1.
  const detail::KvLayout layout(keys.shape);
  const size_t heads = keys.shape.heads, size = keys.shape.key_size;
  for (size_t first = 0; first < out.count; first += rows_at_once) {
    const Scratch::Scope scope(cpu.scratch());
    const size_t count = std::min(rows_at_once, out.count - first), most = keys.end_for(position + first + count - 1);
    const size_t tiles = most > budget ? detail::ceil_div(most, tile) : 0;
    const Rows scores = detail::take_rows(cpu.scratch(), count, tiles * tile);
    cpu.for_rows(tiles, count * queries.width, [&](size_t index, Scratch& scratch) {
      const auto* stored =
          reinterpret_cast<const detail::Half*>(keys.entries.tile(layout, static_cast<uint32_t>(index), 0));
      const Rows products = detail::take_rows(scratch, heads, tile);
      for (size_t i = 0, row = first; i < count; ++i, ++row) {
        const size_t seen = keys.end_for(position + row);
        if (seen <= budget || seen <= index * tile) continue;
        cpu.kernels().score_keys({queries[row].data(), heads, size, size},
                                 weights.width > 0 ? weights[row].data() : nullptr, stored, products,
                                 &scores[i][index * tile]);
      }
    });
    cpu.for_rows(count, 4 * scores.width + out.width,
                 [&](size_t i, Scratch& scratch) { detail::list_selection(*this, first + i, scores[i], scratch); });
  }
}

}  // namespace tfx
