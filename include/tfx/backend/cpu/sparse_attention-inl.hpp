#pragma once

// The CPU form of sparse attention. It gathers a row's keys into dense tiles, and gives those to the kernel of dense
// attention. The keys are cut into spans by their places in the row's own list, so no result depends on the threads or
// on the other rows.

#include <cstring>

#include "tfx/backend/cpu/cpu.hpp"
#include "tfx/backend/cpu/kernels.hpp"
#include "tfx/backend/operations/sparse_attention.hpp"

namespace tfx {
namespace detail {

/// Copies one head of up to 64 entries of a cache to the first places of `to`, which is laid out as a head of a tile.
/// `Stored` has the size of a cached element.
template <class Stored>
void gather_tile(const CacheView& cache, size_t head, std::span<const uint32_t> entries, std::byte* to) {
  constexpr size_t tile = KvLayout::tile, panel = KvLayout::panel;
  const KvLayout layout(cache.shape);
  std::array<const std::byte*, tile> tiles{};
  for (size_t j = 0; j < entries.size(); ++j) tiles[j] = cache.entries.tile(layout, entries[j] / tile, head);

  // The innermost loops run over the entries, whose loads miss the CPU's caches independently of one another.
  const auto copy = [&]<size_t bytes>(size_t base, size_t unit, const auto& index) {
    for (size_t j = 0; j < entries.size(); ++j) {
      std::memcpy(to + base + index(j) * unit, tiles[j] + base + index(entries[j]) * unit, bytes);
    }
  };
  for (size_t i = 0; i < layout.key_depth; ++i) {
    copy.template operator()<sizeof(Stored)>(0, sizeof(Stored), [&](size_t at) { return layout.key_index(at, i); });
  }
  for (size_t i = 0; i < layout.value_depth; i += panel) {
    copy.template operator()<panel * sizeof(Stored)>(0, sizeof(Stored),
                                                     [&](size_t at) { return layout.value_index(at, i); });
  }
  if (!cache.shape.quantized) return;
  for (size_t i = 0; i < layout.key_depth; i += KvLayout::block) {
    copy.template operator()<sizeof(Half)>(layout.head_elements, sizeof(Half),
                                           [&](size_t at) { return layout.key_scale_index(at, i); });
  }
  for (size_t i = 0; i < layout.value_depth; i += KvLayout::block) {
    copy.template operator()<sizeof(Half)>(layout.head_elements, sizeof(Half),
                                           [&](size_t at) { return layout.value_scale_index(at, i); });
  }
}

/// One call of `op::AttendSelected`: for a few rows at a time it plans tasks, runs them and merges their results.
class SparseAttentionRun {
 public:
  SparseAttentionRun(Cpu& cpu, const op::AttendSelected& op)
      : cpu_(&cpu), op_(&op), shape_(op.shape()), group_(shape_.heads / shape_.kv_heads) {}

  void attend() const {
    for (size_t first = 0, end = 0; first < op_->q.count; first = end) {
      size_t spans = 0;
      for (; end < op_->q.count && spans < spans_at_once; ++end) spans += most_spans(end);
      attend(first, end - first, spans);
    }
  }

 private:
  static constexpr size_t tile = KvLayout::tile;
  static constexpr size_t span_keys = 2 * tile;  // A selection of 2048 keys is then work for 16 threads.
  static constexpr size_t spans_at_once = 64;    // This bounds the memory of the partial results.

  /// A span of one row's keys, for one key head. Its results are not normalised yet.
  struct Task {
    size_t row, kv_head;
    const CacheView* cache;
    std::span<const uint32_t> entries;
    Rows sums;
    float *peaks, *totals;
  };

  size_t most_spans(size_t row) const {
    size_t spans = 0;
    for (const auto& source : op_->used()) spans += ceil_div(source.most_keys(op_->position + row), span_keys);
    return spans;
  }

  /// The entries that a row sees, in ascending order. A selection ends at the first value that cannot be one of them.
  std::span<const uint32_t> entries_of(const op::AttendSelected::Source& source, size_t row) const {
    const size_t end = source.cache.end_for(op_->position + row);
    const auto entries = cpu_->scratch().take<uint32_t>(source.most_keys(op_->position + row));
    if (source.selection.width == 0) {
      std::iota(entries.begin(), entries.end(), static_cast<uint32_t>(end - entries.size()));
      return entries;
    }
    size_t count = 0, lowest = end == 0 ? 0 : source.cache.shape.first_visible(end - 1);
    for (const float entry : source.selection[row].first(entries.size())) {
      const bool visible = entry >= static_cast<float>(lowest) && entry < static_cast<float>(end);
      if (!visible) break;
      entries[count] = static_cast<uint32_t>(entry);
      lowest = size_t{entries[count++]} + 1;
    }
    return entries.first(count);
  }

  void attend(size_t first_row, size_t rows, size_t most) const {
    Scratch& scratch = cpu_->scratch();
    const Scratch::Scope scope(scratch);
    const auto tasks = scratch.take<Task>(most * shape_.kv_heads);
    const auto tasks_by_row = scratch.take<std::span<const Task>>(rows);
    const Rows queries = take_rows(scratch, rows, op_->q.width);
    size_t count = 0;
    for (size_t i = 0, row = first_row; i < rows; ++i, ++row) {
      const size_t before = count;
      for (const auto& source : op_->used()) {
        const std::span<const uint32_t> entries = entries_of(source, row);
        for (size_t first = 0; first < entries.size(); first += span_keys) {
          for (size_t head = 0; head < shape_.kv_heads; ++head) {
            tasks[count++] = {row,
                              head,
                              &source.cache,
                              entries.subspan(first, std::min(span_keys, entries.size() - first)),
                              take_rows(scratch, group_, round_up(shape_.value_size, KvLayout::panel)),
                              scratch.take<float>(group_).data(),
                              scratch.take<float>(group_).data()};
          }
        }
      }
      tasks_by_row[i] = tasks.subspan(before, count - before);
    }

    cpu_->for_rows(rows, queries.width, [&](size_t i, Scratch& /*scratch*/) {
      cpu_->kernels().scale(op_->q[first_row + i].data(), shape_.scale, queries[i]);
    });
    const size_t heads = heads_per_task(group_, count, cpu_->threads()), parts = ceil_div(group_, heads);
    cpu_->for_rows(count * parts, span_keys * heads * shape_.key_size, [&](size_t i, Scratch& own) {
      const Task& task = tasks[i / parts];
      const size_t first = i % parts * heads;
      const Rows row = queries.slice(task.row - first_row, 1).split(shape_.key_size);
      sum_span(task, first, row.slice(task.kv_head * group_ + first, std::min(heads, group_ - first)), own);
    });
    cpu_->for_rows(rows * shape_.heads, ceil_div(most, rows) * shape_.value_size, [&](size_t i, Scratch& /*scratch*/) {
      merge(tasks_by_row[i / shape_.heads], first_row + i / shape_.heads, i % shape_.heads);
    });
  }

  /// `queries` are those of the task's group from head `first` on.
  void sum_span(const Task& task, size_t first, Rows queries, Scratch& scratch) const {
    // Every query sees all of the span.
    AttentionShape shape = task.cache->shape;
    shape.causal = false;
    shape.window = 0;
    const KvLayout layout(shape);
    const size_t count = task.entries.size();
    CachedSegment segment = task.cache->entries;
    size_t head = task.kv_head, begin = task.entries.front();
    if (const bool in_place = begin % tile == 0 && task.entries.back() == begin + count - 1; !in_place) {
      const size_t tiles = ceil_div(count, tile);
      segment.slots = static_cast<uint32_t>(tiles);
      segment.tiles = scratch.take<float>(tiles * layout.head_bytes / sizeof(float));
      const auto gather = shape.quantized ? gather_tile<int8_t> : gather_tile<Half>;
      for (size_t t = 0; t < tiles; ++t) {
        auto* to = reinterpret_cast<std::byte*>(segment.tiles.values.data()) + t * layout.head_bytes;
        const auto entries = task.entries.subspan(t * tile, std::min(tile, count - t * tile));
        if (entries.size() < tile) std::memset(to, 0, layout.head_bytes);
        gather(*task.cache, head, entries, to);
      }
      shape.heads = group_;
      shape.kv_heads = 1;
      head = begin = 0;
    }
    segment.rows = static_cast<uint32_t>(op_->q.count);  // The fast mode leaves short steps exact.
    segment.end = static_cast<uint32_t>(begin + count);
    const ErasedModifier unmodified{};
    cpu_->kernels().attend({.shape = &shape,
                            .segment = &segment,
                            .modifier = &unmodified,
                            .kv_head = head,
                            .first_token = 0,
                            .first_head = head * group_ + first,
                            .heads = queries.count,
                            .begin = begin,
                            .end = begin + count,
                            .queries = queries,
                            .sums = task.sums.slice(first, queries.count),
                            .peaks = task.peaks + first,
                            .totals = task.totals + first},
                           scratch);
  }

  /// Writes one head of a row from the row's tasks, in which the key heads take turns.
  void merge(std::span<const Task> tasks, size_t row, size_t head) const {
    const size_t r = head % group_;
    const float sink = op_->sinks.empty() ? -HUGE_VALF : op_->sinks[head];
    float peak = sink;
    for (size_t i = head / group_; i < tasks.size(); i += shape_.kv_heads) peak = std::max(peak, tasks[i].peaks[r]);
    float total = op_->sinks.empty() ? 0 : std::exp(sink - peak);
    const std::span<float> out = op_->out[row].subspan(head * shape_.value_size, shape_.value_size);
    std::ranges::fill(out, 0.0F);
    for (size_t i = head / group_; i < tasks.size(); i += shape_.kv_heads) {
      const float share = std::exp(tasks[i].peaks[r] - peak);
      total += share * tasks[i].totals[r];
      cpu_->kernels().add_scaled(tasks[i].sums[r].data(), share, out);
    }
    cpu_->kernels().scale(out.data(), total == 0 ? 0 : 1 / total, out);
  }

  Cpu* cpu_;
  const op::AttendSelected* op_;
  AttentionShape shape_;
  size_t group_;  // the query heads of one key head
};

}  // namespace detail

TFX_INLINE void op::AttendSelected::run(Cpu& cpu) const { detail::SparseAttentionRun(cpu, *this).attend(); }

}  // namespace tfx
