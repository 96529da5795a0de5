// Attention over the tiles of a `KvCache`. The query heads that share a key head are rows of one small GEMM, so the
// cache is read once for all of them.

#if defined(TFX_SIMD_ATTENTION) == defined(HWY_TARGET_TOGGLE)
#ifdef TFX_SIMD_ATTENTION
#undef TFX_SIMD_ATTENTION
#else
#define TFX_SIMD_ATTENTION
#endif

#include "tfx/backend/cpu/simd/elementwise.hpp"

HWY_BEFORE_NAMESPACE();
namespace tfx::detail::HWY_NAMESPACE {

/// c = a·b, or c = carry * c + a·b with a carry per row. `b` is F16 in panels, [column / 16][k][column % 16].
struct PanelProduct {
  Rows a;
  const Half* b;
  size_t panel_depth;  ///< the k that a panel has room for; `a.width` of them are used
  Rows c;
  const float* carry;
  size_t ahead;  ///< bytes from `b` to what should be prefetched in step with it
};

template <size_t rows, size_t vectors>
HWY_INLINE void panel_tile(const PanelProduct& product, size_t row, size_t column) {
  constexpr size_t panel = KvLayout::panel;
  const float* a = product.a.data + row * product.a.stride;
  float* c = product.c.data + row * product.c.stride + column;
  const Half* b[vectors];
  Sized<Floats> sums[rows][vectors];
  TFX_UNROLL
  for (size_t v = 0; v < vectors; ++v) {
    b[v] = product.b + (column / panel + v * lanes / panel) * product.panel_depth * panel + column % panel +
           v * lanes % panel;
    TFX_UNROLL
    for (size_t r = 0; r < rows; ++r) {
      sums[r][v] = product.carry == nullptr ? hn::Zero(f32)
                                            : hn::Mul(hn::LoadU(f32, c + r * product.c.stride + v * lanes),
                                                      hn::Set(f32, product.carry[row + r]));
    }
  }
  // Few rows wait for memory, so they ask for the next `b` in two long streams, a line from each half in turn.
  constexpr size_t line = 64, lines = rows <= 2 ? vectors * lanes * sizeof(Half) / line : 0;
  size_t wanted = product.ahead + column * product.panel_depth * sizeof(Half) / 2;
  size_t jump = product.c.width * product.panel_depth * sizeof(Half) / 2;
  for (size_t k = 0; k < product.a.width; ++k) {
    TFX_UNROLL
    for (size_t i = 0; i != lines; ++i, wanted += std::exchange(jump, line - jump)) prefetch<1>(product.b, wanted);
    Sized<Floats> column_values[vectors];
    TFX_UNROLL
    for (size_t v = 0; v < vectors; ++v) {
      if (lines == 0 && v * lanes % panel == 0) prefetch<1>(b[v] + k * panel, product.ahead);
      column_values[v] = load_floats<Half>(b[v] + k * panel);
    }
    TFX_UNROLL
    for (size_t r = 0; r < rows; ++r) {
      const Floats x = hn::Set(f32, a[r * product.a.stride + k]);
      TFX_UNROLL
      for (size_t v = 0; v < vectors; ++v) sums[r][v] = hn::MulAdd(x, column_values[v], sums[r][v]);
    }
  }
  TFX_UNROLL
  for (size_t i = 0; i < rows * vectors; ++i) {
    hn::StoreU(sums[i / vectors][i % vectors], f32, c + i / vectors * product.c.stride + i % vectors * lanes);
  }
}

template <size_t rows>
HWY_NOINLINE void panel_rows(const PanelProduct& product, size_t row) {
  constexpr size_t vectors = rows <= 2 ? 4 : 2;  // Eight sums hide the latency of a multiply-add.
  size_t column = 0;
  for (; column + vectors * lanes <= product.c.width; column += vectors * lanes) {
    panel_tile<rows, vectors>(product, row, column);
  }
  for (; column < product.c.width; column += lanes) panel_tile<rows, 1>(product, row, column);
}

inline void multiply_panels(const PanelProduct& product) {
  constexpr std::array by_rows{panel_rows<1>, panel_rows<2>, panel_rows<3>,
                               panel_rows<4>, panel_rows<5>, panel_rows<6>};
  for (size_t row = 0; row < product.a.count;) {
    const size_t left = product.a.count - row;
    const size_t rows = ceil_div(left, ceil_div(left, by_rows.size()));
    by_rows[rows - 1](product, row);
    row += rows;
  }
}

/// Lays out the first `positions` rows of a latent tile as keys, in transposes of 8 x 8.
inline void transpose_latents(const Half* latents, size_t positions, size_t depth, Half* keys) {
  constexpr size_t panel = KvLayout::panel;
  const hn::Full128<uint16_t> d;
  for (size_t position = 0; position < positions; position += 8) {
    for (size_t dimension = 0; dimension < depth; dimension += 8) {
      const Half* from = latents + (dimension / panel * KvLayout::tile + position) * panel + dimension % panel;
      Half* to = keys + (position / panel * depth + dimension) * panel + position % panel;
      Sized<hn::Vec<decltype(d)>> rounds[4][8];
      TFX_UNROLL
      for (size_t i = 0; i < 8; ++i) rounds[0][i] = hn::LoadU(d, &from[i * panel].bits);
      TFX_UNROLL
      for (size_t step = 0; step < 12; ++step) {  // Three perfect shuffles transpose.
        const size_t round = step / 4, i = step % 4;
        const hn::Vec<decltype(d)> low = rounds[round][i], high = rounds[round][i + 4];
        rounds[round + 1][2 * i] = hn::InterleaveLower(d, low, high);
        rounds[round + 1][2 * i + 1] = hn::InterleaveUpper(d, low, high);
      }
      TFX_UNROLL
      for (size_t i = 0; i < 8; ++i) hn::StoreU(rounds[3][i], d, &to[i * panel].bits);
    }
  }
}

/// Writes one head's part of a quantised tile as the F16 cache would hold it.
inline void dequantize_tile(const KvLayout& layout, const std::byte* tile, size_t ahead, Half* out) {
  constexpr size_t panel = KvLayout::panel;
  const hn::Rebind<hwy::float16_t, decltype(f32)> f16;
  const auto* scales = reinterpret_cast<const Half*>(tile + layout.head_elements);
  const size_t rows = layout.head_elements / panel;
  for (size_t row = 0, dimension = 0, position = 0; row < rows; ++row) {
    const size_t at = row * panel, value_row = row - layout.key_elements / panel;
    const bool key = at < layout.key_elements;
    const Half* scale = scales + (key ? layout.key_scale_index(position, dimension)
                                      : layout.value_scale_index(value_row, value_row / KvLayout::tile * panel));
    if (key && ++dimension == layout.key_depth) dimension = 0, position += panel;
    prefetch<1>(tile + at, ahead);
    TFX_UNROLL
    for (size_t i = 0; i < panel; i += lanes) {
      const Floats steps =
          key ? load_floats<Half>(scale + i)
              : hn::PromoteTo(f32, hn::BitCast(f16, hn::Set(hn::RebindToUnsigned<decltype(f16)>(), scale->bits)));
      const Floats values = hn::Mul(hn::ConvertTo(f32, load_widened<int8_t>(i32, tile + at + i)), steps);
      hn::StoreU(hn::DemoteTo(f16, values), f16, reinterpret_cast<hwy::float16_t*>(out + at + i));
    }
  }
}

/// Turns one query's scores into weights, and returns what its earlier sums shrink by. Key i gets a weight of zero
/// unless bit i of `visible` is set.
HWY_INLINE float advance_softmax(std::span<float> scores, uint64_t visible, float& peak, float& total) {
  for (size_t i = 0; visible != key_bits(0, tile_keys) && i < scores.size(); i += lanes) {
    const uint64_t bits = visible >> i;
    const auto seen = hn::LoadMaskBits(f32, reinterpret_cast<const uint8_t*>(&bits));
    hn::StoreU(hn::IfThenElse(seen, hn::LoadU(f32, &scores[i]), hn::Set(f32, -HUGE_VALF)), f32, &scores[i]);
  }
  Floats peaks = hn::Set(f32, peak);
  for (size_t i = 0; i < scores.size(); i += lanes) peaks = hn::Max(peaks, hn::LoadU(f32, &scores[i]));
  peaks = hn::MaxOfLanes(f32, peaks);

  Floats sum = hn::Zero(f32);
  for (size_t i = 0; i < scores.size(); i += lanes) {
    // Weights below exp(-40) change no float sum, and their subnormal products are very slow on some CPUs.
    const Floats x = hn::Sub(hn::LoadU(f32, &scores[i]), peaks);
    const Floats weights = hn::IfThenZeroElse(hn::Lt(x, hn::Set(f32, -40)), hn::FastExpMinusOrZero(f32, x));
    hn::StoreU(weights, f32, &scores[i]);
    sum = hn::Add(sum, weights);
  }
  const float earlier = std::exchange(peak, hn::GetLane(peaks));
  const float carry = earlier == peak ? 1 : hn::GetLane(hn::FastExpMinusOrZero(f32, hn::Set(f32, earlier - peak)));
  total = total * carry + hn::ReduceSum(f32, sum);
  return carry;
}

/// Fills `task.visible` for the tile at `start`, and says whether any query sees any of its keys.
inline bool find_visible(const AttentionTask& task, size_t start) {
  const size_t group = task.shape->heads / task.shape->kv_heads;
  const ErasedModifier& modifier = *task.modifier;
  uint64_t any = 0;
  for (size_t r = 0, token = task.first_token; r < task.queries.count; ++token) {
    const uint64_t candidates = task.segment->candidates(*task.shape, task.segment->position + token, start);
    for (size_t head = task.kv_head * group; head < (task.kv_head + 1) * group; ++head, ++r) {
      task.visible[r] = modifier.mask == nullptr ? candidates
                                                 : modifier.mask(modifier.object, task.segment->query(token, head),
                                                                 static_cast<int32_t>(start), candidates);
      any |= task.visible[r];
    }
  }
  return any != 0;
}

/// Applies the cap and the modifier to the scores of the tile at `start`.
inline void adjust_scores(const AttentionTask& task, size_t start, Rows scores) {
  const size_t group = task.shape->heads / task.shape->kv_heads;
  const ErasedModifier& modifier = *task.modifier;
  for (size_t r = 0; task.shape->cap > 0 && r < scores.count; ++r) {
    activate_as<Elementwise::soft_cap>(scores[r], task.shape->cap);
  }
  for (size_t r = 0, token = task.first_token; modifier.score != nullptr && r < scores.count; ++token) {
    for (size_t head = task.kv_head * group; head < (task.kv_head + 1) * group; ++head, ++r) {
      modifier.score(modifier.object, task.segment->query(token, head), static_cast<int32_t>(start), task.visible[r],
                     scores[r].data());
    }
  }
}

inline void attend(const AttentionTask& task) {
  constexpr size_t tile = KvLayout::tile;
  const AttentionShape& shape = *task.shape;
  const KvLayout layout(shape);
  const size_t count = task.queries.count;
  float* carries = task.scores + count * tile;
  for (size_t r = 0; r < count; ++r) {
    std::ranges::fill(task.sums[r], 0.0F);
    task.peaks[r] = -1e30F;  // Finite, so that a query which sees nothing here gets weights of 0, not NaN.
    task.totals[r] = 0;
  }

  for (size_t start = task.begin; start < task.end; start += tile) {
    if (!find_visible(task, start)) continue;
    const size_t positions = std::min(tile, task.end - start);
    const auto index = static_cast<uint32_t>(start / tile);
    const std::byte* stored = task.segment->tile(layout, index, task.kv_head);
    size_t ahead = reinterpret_cast<uintptr_t>(task.segment->tile(layout, index + 1, task.kv_head)) -
                   reinterpret_cast<uintptr_t>(stored);
    if (shape.quantized) dequantize_tile(layout, stored, std::exchange(ahead, 0), task.staging);
    const Half* keys = shape.quantized ? task.staging : reinterpret_cast<const Half*>(stored);
    const Half* values = keys + layout.key_elements;
    const Rows scores{task.scores, count, round_up(positions, KvLayout::panel), tile};
    if (shape.latent) {
      transpose_latents(values, scores.width, layout.value_depth, task.staging + layout.head_elements);
      multiply_panels({task.queries, task.staging + layout.head_elements, layout.value_depth, scores, nullptr, 0});
    } else {
      multiply_panels({task.queries, keys, layout.key_depth, scores, nullptr, ahead});
    }

    adjust_scores(task, start, scores);
    for (size_t r = 0; r < count; ++r) {
      carries[r] = advance_softmax(scores[r], task.visible[r], task.peaks[r], task.totals[r]);
    }
    multiply_panels({scores.columns(0, positions), values, tile, task.sums, carries, ahead});
  }
}

inline void score_keys(Rows queries, const float* weights, const Half* keys, Rows products, float* scores) {
  multiply_panels({queries, keys, queries.width, products, nullptr, KvLayout::tile * queries.width * sizeof(Half)});
  for (size_t i = 0; i < KvLayout::tile; i += lanes) {
    Floats sum = hn::Zero(f32);
    for (size_t head = 0; head < queries.count; ++head) {
      const Floats rectified = hn::Max(hn::LoadU(f32, &products[head][i]), hn::Zero(f32));
      sum = hn::MulAdd(rectified, hn::Set(f32, weights != nullptr ? weights[head] : 1), sum);
    }
    hn::StoreU(sum, f32, scores + i);
  }
}

}  // namespace tfx::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
