// All that attention does between its two products: masks, the cap, modifiers and the softmax.

#if defined(TFX_SIMD_RUNNING_SOFTMAX) == defined(HWY_TARGET_TOGGLE)
#ifdef TFX_SIMD_RUNNING_SOFTMAX
#undef TFX_SIMD_RUNNING_SOFTMAX
#else
#define TFX_SIMD_RUNNING_SOFTMAX
#endif

#include "tfx/backend/cpu/simd/elementwise.hpp"

HWY_BEFORE_NAMESPACE();
namespace tfx::detail::HWY_NAMESPACE {

/// The part of a tile that matters: from the first query that sees a key to the last, and likewise for the keys.
struct VisiblePart {
  size_t first_row = 0, rows = 0;
  size_t first_key = 0, keys = 0;  ///< in the tile

  /// The same keys, in whole panels.
  size_t first_column() const { return first_key / KvLayout::panel * KvLayout::panel; }
  size_t columns() const { return round_up(first_key + keys, KvLayout::panel) - first_column(); }

  Rows rows_of(Rows all) const { return all.slice(first_row, rows); }
};

/// The softmax of a task's queries, as it passes over the tiles. It keeps `task.sums` relative to `task.peaks`.
class RunningSoftmax {
 public:
  RunningSoftmax(const AttentionTask& task, Arena& scratch)
      : task_(&task),
        scores_(take_rows(scratch, task.queries.count, tile)),
        totals_(take_rows(scratch, task.queries.count, lanes)),
        visible_(scratch.take<uint64_t>(task.queries.count)) {
    for (size_t r = 0; r < scores_.count; ++r) {
      std::ranges::fill(task.sums[r], 0.0F);
      hn::Store(hn::Zero(f32), f32, totals_[r].data());
      task.peaks[r] = -1e30F;  // Finite, so that a query which sees nothing here gets weights of 0, not NaN.
    }
  }

  /// Each query's scores for the current tile, which `weigh` turns into weights. The rows have no gaps.
  Rows scores() const { return scores_; }

  /// Makes the tile at position `start` the current one.
  HWY_NOINLINE VisiblePart enter(size_t start) {
    const AttentionTask& task = *task_;
    const ErasedModifier& modifier = *task.modifier;
    start_ = static_cast<int32_t>(start);
    uint64_t seen = 0;
    for (size_t r = 0, token = task.first_token; r < scores_.count; ++token) {
      const uint64_t candidates = task.segment->candidates(*task.shape, task.segment->position + token, start);
      for (size_t head = task.first_head; head < task.first_head + task.heads; ++head, ++r) {
        visible_[r] = modifier.mask == nullptr
                          ? candidates
                          : modifier.mask(modifier.object, task.segment->query(token, head), start_, candidates);
        seen |= visible_[r];
      }
    }
    if (seen == 0) return {};
    size_t first_row = 0, end_row = scores_.count;
    while (visible_[first_row] == 0) ++first_row;
    while (visible_[end_row - 1] == 0) --end_row;
    const auto first_key = static_cast<size_t>(std::countr_zero(seen));
    return {first_row, end_row - first_row, first_key, tile - static_cast<size_t>(std::countl_zero(seen)) - first_key};
  }

  /// Turns the scores into weights for the whole tile. Those of keys that a query does not see are zero.
  HWY_NOINLINE void weigh(const VisiblePart& part) const {
    const AttentionTask& task = *task_;
    const ErasedModifier& modifier = *task.modifier;
    const size_t end = part.first_row + part.rows;
    for (size_t r = part.first_row; task.shape->cap > 0 && r < end; ++r) {
      activate_as<Elementwise::soft_cap>(scores_[r].subspan(part.first_column(), part.columns()), task.shape->cap);
    }
    for (size_t r = 0, token = task.first_token; modifier.score != nullptr && r < end; ++token) {
      for (size_t head = task.first_head; head < task.first_head + task.heads; ++head, ++r) {
        modifier.score(modifier.object, task.segment->query(token, head), start_, visible_[r], scores_[r].data());
      }
    }
    for (size_t r = part.first_row; r < end; ++r) weigh_row(r);
  }

  /// Writes `task.totals`.
  void finish() const {
    for (size_t r = 0; r < scores_.count; ++r) task_->totals[r] = hn::ReduceSum(f32, hn::Load(f32, totals_[r].data()));
  }

 private:
  static constexpr size_t tile = KvLayout::tile;

  /// Weights below exp(-44) change no float sum, and their subnormal products are very slow on some CPUs.
  static HWY_INLINE Floats weight_of(Floats below_peak) {
    return hn::IfThenZeroElse(hn::Lt(below_peak, hn::Set(f32, -44)), hn::FastExpMinusOrZero(f32, below_peak));
  }

  HWY_INLINE void weigh_row(size_t r) const {
    float *scores = scores_[r].data(), *totals = totals_[r].data();
    for (size_t i = 0; visible_[r] != key_bits(0, tile_keys) && i < tile; i += lanes) {
      const uint64_t bits = visible_[r] >> i;
      const auto seen = hn::LoadMaskBits(f32, reinterpret_cast<const uint8_t*>(&bits));
      hn::Store(hn::IfThenElse(seen, hn::Load(f32, scores + i), hn::Set(f32, -HUGE_VALF)), f32, scores + i);
    }
    Floats largest = hn::Load(f32, scores);
    TFX_UNROLL
    for (size_t i = lanes; i < tile; i += lanes) largest = hn::Max(largest, hn::Load(f32, scores + i));
    if (HWY_UNLIKELY(!hn::AllFalse(f32, hn::Gt(largest, hn::Set(f32, task_->peaks[r]))))) {
      raise_peak(r, hn::ReduceMax(f32, largest));
    }

    const Floats peak = hn::Set(f32, task_->peaks[r]);
    Floats total = hn::Load(f32, totals);
    for (size_t i = 0; i < tile; i += lanes) {
      const Floats weights = weight_of(hn::Sub(hn::Load(f32, scores + i), peak));
      hn::Store(weights, f32, scores + i);
      total = hn::Add(total, weights);
    }
    hn::Store(total, f32, totals);
  }

  /// Puts a query's peak some way above `score`, so that few later tiles have to raise it again, and shrinks its sums.
  void raise_peak(size_t r, float score) const {
    constexpr float headroom = 4;
    const float earlier = std::exchange(task_->peaks[r], score + headroom);
    const Floats total = hn::Load(f32, totals_[r].data());
    if (hn::AllTrue(f32, hn::Eq(total, hn::Zero(f32)))) return;
    const Floats shrink = weight_of(hn::Set(f32, earlier - task_->peaks[r]));
    hn::Store(hn::Mul(total, shrink), f32, totals_[r].data());
    scale(task_->sums[r].data(), hn::GetLane(shrink), task_->sums[r]);
  }

  const AttentionTask* task_;
  Rows scores_;
  Rows totals_;                  // per query, a vector whose lanes add up to the sum of its weights
  std::span<uint64_t> visible_;  // per query, a bit for each key of the current tile
  int32_t start_ = 0;            // the current tile's first position
};

}  // namespace tfx::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
