// Attention over the tiles of a `KvCache`. The query heads that share a key head are rows of one small GEMM, so the
// cache is read once for all of them.

#if defined(TFX_SIMD_ATTENTION) == defined(HWY_TARGET_TOGGLE)
#ifdef TFX_SIMD_ATTENTION
#undef TFX_SIMD_ATTENTION
#else
#define TFX_SIMD_ATTENTION
#endif

#include "tfx/backend/cpu/simd/panel_product.hpp"
#include "tfx/backend/cpu/simd/running_softmax.hpp"

HWY_BEFORE_NAMESPACE();
namespace tfx::detail::HWY_NAMESPACE {

/// One head's part of a tile.
struct CachedTile {
  const std::byte* data;
  const KvLayout* layout;
  size_t filled;  ///< the positions that have been written

  bool latent() const { return layout->key_depth == 0; }

  template <class Stored>
  CachePanels<Stored> keys() const {
    return {reinterpret_cast<const Stored*>(data), layout->key_depth};
  }
  template <class Stored>
  CachePanels<Stored> values() const {
    return {reinterpret_cast<const Stored*>(data) + layout->key_elements, KvLayout::tile};
  }
  template <class Stored>
  TransposedPanels<Stored> latent_keys() const {
    return {values<Stored>()};
  }

  /// A Q8_0 tile's scales for one dimension of a vector of positions.
  HWY_INLINE Floats key_scales(size_t position, size_t i) const {
    return latent() ? value_scales(position, i) : scales_at(layout->key_scale_index(position, i));
  }
  HWY_INLINE Floats value_scales(size_t position, size_t i) const {
    return scales_at(layout->value_scale_index(position, i));
  }

 private:
  HWY_INLINE Floats scales_at(size_t index) const {
    return load_floats<Half>(data + layout->head_elements + index * sizeof(Half));
  }
};

/// Multiplies by a tile's keys, from dimension `k` and position `column` on.
template <class Stored>
HWY_INLINE void multiply_keys(const PanelProduct& product, CachedTile tile, size_t k, size_t column,
                              Lookahead& lookahead) {
  if (tile.latent()) return multiply_by_cache(product, tile.latent_keys<Stored>().from(k, column), lookahead);
  multiply_by_cache(product, tile.keys<Stored>().from(k, column), lookahead);
}

/// The two products of attention with an F16 cache. `score` writes the visible part of the scores, and `sum` adds the
/// weighted values to the task's sums. Both are given the rows of the part.
class HalfProducts {
 public:
  HalfProducts(const AttentionTask& task, Arena& /*scratch*/) : queries_(task.queries) {}

  void score(CachedTile tile, const VisiblePart& part, Rows scores, Lookahead& lookahead) const {
    multiply_keys<Half>({part.rows_of(queries_), scores.columns(part.first_column(), part.columns())}, tile, 0,
                        part.first_column(), lookahead);
  }

  static void sum(CachedTile tile, const VisiblePart& part, Rows weights, Rows sums, Lookahead& lookahead) {
    multiply_by_cache({.a = weights.columns(part.first_key, part.keys), .c = sums, .accumulates = true},
                      tile.values<Half>().from(part.first_key, 0), lookahead);
  }

 private:
  Rows queries_;
};

/// The two products with a Q8_0 cache, whose levels are multiplied as they are. For each block of dimensions, the keys'
/// scales go to the sums, and the values' scales to the weights.
class LevelProducts {
 public:
  LevelProducts(const AttentionTask& task, Arena& scratch)
      : queries_(task.queries), scaled_(take_rows(scratch, task.queries.count, KvLayout::tile)) {}

  void score(CachedTile tile, const VisiblePart& part, Rows scores, Lookahead& lookahead) const {
    const size_t first = part.first_column();
    for (size_t i = 0; i < scores.count * scores.width; i += lanes) hn::Store(hn::Zero(f32), f32, scores.data + i);
    for (size_t k = 0; k < queries_.width; k += block) {
      alignas(64) float scales[KvLayout::tile];
      TFX_UNROLL
      for (size_t i = 0; i < KvLayout::tile; i += lanes) hn::Store(tile.key_scales(i, k), f32, scales + i);
      multiply_keys<int8_t>({.a = part.rows_of(queries_).columns(k, std::min(block, queries_.width - k)),
                             .c = scores.columns(first, part.columns()),
                             .column_scales = scales + first},
                            tile, k, first, lookahead);
    }
  }

  void sum(CachedTile tile, const VisiblePart& part, Rows weights, Rows sums, Lookahead& lookahead) const {
    const Rows scaled = scaled_.slice(0, weights.count);
    for (size_t column = 0; column < sums.width; column += block) {
      for (size_t i = part.first_column(), end = i + part.columns(); i < end; i += lanes) {
        const Floats scales = tile.value_scales(i, column);
        for (size_t r = 0; r < weights.count; ++r) {
          hn::Store(hn::Mul(hn::Load(f32, &weights[r][i]), scales), f32, &scaled[r][i]);
        }
      }
      multiply_by_cache({.a = scaled.columns(part.first_key, part.keys),
                         .c = sums.columns(column, std::min(block, sums.width - column)),
                         .accumulates = true},
                        tile.values<int8_t>().from(part.first_key, column), lookahead);
    }
  }

 private:
  static constexpr size_t block = KvLayout::block;

  Rows queries_;
  Rows scaled_;  // the weights times the scales of one block
};

template <class Products>
void attend_with(const AttentionTask& task, Arena& scratch) {
  const Arena::Scope scope(scratch);
  const KvLayout layout(*task.shape);
  const size_t panel_bytes = task.shape->quantized ? layout.head_elements : layout.head_bytes;
  const size_t pace =
      lookahead_pace(task.queries.count, KvLayout::tile * (task.queries.width + task.sums.width), panel_bytes);
  const Products products(task, scratch);
  RunningSoftmax softmax(task, scratch);
  for (size_t start = task.begin; start < task.end; start += KvLayout::tile) {
    const VisiblePart part = softmax.enter(start);
    if (part.rows == 0) continue;
    const auto index = static_cast<uint32_t>(start / KvLayout::tile);
    const CachedTile tile{task.segment->tile(layout, index, task.kv_head), &layout,
                          std::min(KvLayout::tile, task.segment->end - start)};
    Lookahead lookahead{task.segment->tile(layout, index + 1, task.kv_head), pace};
    for (size_t scales = panel_bytes; scales < layout.head_bytes; scales += 64)
      prefetch_far<1>(lookahead.next + scales);

    const Rows scores = part.rows_of(softmax.scores());
    products.score(tile, part, scores, lookahead);
    softmax.weigh(part);
    products.sum(tile, part, scores, part.rows_of(task.sums), lookahead);
  }
  softmax.finish();
}

inline void attend(const AttentionTask& task, Arena& scratch) {
  task.shape->quantized ? attend_with<LevelProducts>(task, scratch) : attend_with<HalfProducts>(task, scratch);
}

inline void score_keys(Rows queries, const float* weights, const Half* keys, Rows products, float* scores) {
  const size_t elements = KvLayout::tile * queries.width;
  Lookahead lookahead{reinterpret_cast<const std::byte*>(keys + elements),
                      lookahead_pace(queries.count, elements, elements * sizeof(Half))};
  multiply_by_cache({queries, products}, CachePanels<Half>{keys, queries.width}, lookahead);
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
