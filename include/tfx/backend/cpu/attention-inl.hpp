#pragma once

// Spreads attention over threads. Each query sums the same spans of the context however the queries are grouped, so no
// result depends on the number of threads or on the batch.

#include "tfx/backend/cpu/cache_row.hpp"
#include "tfx/backend/cpu/turn_table.hpp"

namespace tfx::detail {

inline const CachedSegment& segment_of(const CachedPass& pass, size_t row) {
  return *std::prev(std::ranges::upper_bound(pass.segments, row, {}, &CachedSegment::first_row));
}

/// One pass of attention: it prepares and stores each head, plans tasks, runs them, and merges their results.
class AttentionRun {
 public:
  AttentionRun(Cpu& cpu, const CachedPass& pass, const ErasedModifier& modifier)
      : cpu_(&cpu), kernels_(&cpu.kernels()), pass_(pass), shape_(pass.shape), modifier_(modifier) {}

  void attend() {
    const size_t rows = pass_.rows;
    const Rows turns =
        rotates() ? cpu_->turns().get<CachedSegment>(*cpu_, pass_.rotation, pass_.segments, pass_.coordinates, rows)
                  : Rows{};
    cpu_->for_rows(shape_.kv_heads * rows, 4 * (group() + 2) * shape_.key_size,
                   [&](size_t i, Arena& scratch) { prepare(i % rows, i / rows, turns, scratch); });
    if (!pass_.attends()) return;

    const std::span<const Task> tasks = plan();
    cpu_->parallel(tasks.size(), [&](size_t begin, size_t end, Arena& scratch) {
      for (size_t i = begin; i < end; ++i) run(tasks[i], scratch);
    });
    if (std::ranges::all_of(tasks, [](const Task& task) { return task.spans == 1; })) return;
    cpu_->for_rows(tasks.size(), group() * shape_.value_size, [&](size_t i, Arena& /*scratch*/) {
      if (tasks[i].spans > 1) merge(tasks.subspan(i, tasks[i].spans));
    });
  }

 private:
  static constexpr size_t tile = KvLayout::tile, panel = KvLayout::panel;
  /// The context is summed in spans, which a lone block of queries gives to all threads. They start at multiples of
  /// this in every step, so that no result depends on the batch.
  static constexpr size_t span_positions = 512;

  /// A block of tokens, some query heads of one key head, and all or one of its spans.
  struct Task {
    size_t queries() const { return tokens * heads; }

    size_t segment, first_head, heads, first_token, tokens, begin, end;
    size_t spans;    // in the first task of a block, the number of its tasks; 0 in the others
    float* partial;  // for `merge`; null if this task is the whole block
  };

  /// A task's results, before they are normalised.
  struct Partial {
    Rows sums;
    float *peaks, *totals;
  };

  size_t group() const { return shape_.heads / shape_.kv_heads; }

  bool rotates() const { return pass_.rotation.head_size > 0; }

  size_t partial_floats(const Task& task) const { return task.queries() * (round_up(shape_.value_size, panel) + 2); }

  Partial partial_of(const Task& task) const {
    const size_t count = task.queries(), width = round_up(shape_.value_size, panel);
    float* memory = task.partial;
    return {{memory, count, width, width}, memory + count * width, memory + count * (width + 1)};
  }

  /// Norms and rotates one key head and its queries, and stores the key and the value.
  void prepare(size_t row, size_t kv_head, Rows turns, Arena& scratch) const {
    if (const size_t later = row + 2; later < pass_.rows) {  // A head's rows are too far apart for the hardware.
      const auto part = [&](Rows x, size_t size) { return x[later].subspan(kv_head * size, size); };
      if (pass_.attends()) prefetch_floats(part(pass_.q, group() * shape_.key_size));
      if (pass_.stores()) prefetch_floats(part(pass_.k, shape_.key_size));
      if (pass_.stores() && !shape_.latent) prefetch_floats(part(pass_.v, shape_.value_size));
    }
    const auto ready = [&](Rows x, size_t head, const Normalization& norm) {
      float* values = &x[row][head * shape_.key_size];
      if (norm.width > 0) kernels_->normalize(norm, head, values, values);
      if (rotates()) kernels_->rotate(pass_.rotation, turns[row].data(), values);
      return std::span(values, shape_.key_size);
    };
    for (size_t head = kv_head * group(); pass_.attends() && head < (kv_head + 1) * group(); ++head) {
      ready(pass_.q, head, pass_.query_norm);
    }
    if (!pass_.stores()) return;

    const CachedSegment& segment = segment_of(pass_, row);
    const std::span<float> key = ready(pass_.k, kv_head, pass_.key_norm);
    const std::span<float> value =
        shape_.latent ? key : pass_.v[row].subspan(kv_head * shape_.value_size, shape_.value_size);
    CacheRow(shape_, segment, segment.position + row - segment.first_row, kv_head)
        .store(*kernels_, key, value, scratch);
  }

  static size_t span_count(const Task& task) {
    return ceil_div(task.end, span_positions) - task.begin / span_positions;
  }

  template <class Visit>
  static void for_spans(const Task& whole, const Visit& visit) {
    for (Task span = whole; span.begin < whole.end; span.begin = span.end) {
      span.end = std::min(whole.end, round_up(span.begin + 1, span_positions));
      span.spans = span.begin == whole.begin ? span_count(whole) : 0;
      visit(span);
    }
  }

  /// Visits tasks that have at most `most_heads` query heads each.
  template <class Visit>
  void for_tasks(size_t most_heads, const Visit& visit) const {
    const size_t block_tokens = std::max<size_t>(1, kernels_->attention_block / group());
    for (size_t head = 0, heads = 0; head < shape_.heads; head += heads) {
      heads = std::min(most_heads, group() - head % group());
      for (size_t s = 0; s < pass_.segments.size(); ++s) {
        const CachedSegment& segment = pass_.segments[s];
        // Late blocks cost most, so they go first.
        for (size_t block = ceil_div(segment.rows, block_tokens); block-- > 0;) {
          const size_t first = block * block_tokens, tokens = std::min(block_tokens, segment.rows - first);
          const size_t begin = shape_.first_visible(segment.position + first) / tile * tile;
          const size_t end = segment.end_for(shape_, segment.position + first + tokens - 1);
          const Task whole{s, head, heads, first, tokens, begin, end, 1, nullptr};
          segment.rows <= block_tokens ? for_spans(whole, visit) : visit(whole);
        }
      }
    }
  }

  size_t count_tasks(size_t most_heads) const {
    size_t count = 0;
    for_tasks(most_heads, [&](const Task& /*task*/) { ++count; });
    return count;
  }

  std::span<const Task> plan() {
    const size_t whole_groups = count_tasks(group());
    const size_t heads = heads_per_task(group(), whole_groups, cpu_->threads());
    const auto tasks = cpu_->scratch().take<Task>(heads == group() ? whole_groups : count_tasks(heads));
    size_t count = 0;
    for_tasks(heads, [&](Task task) {
      if (task.spans != 1) task.partial = cpu_->scratch().take<float>(partial_floats(task)).data();
      tasks[count++] = task;
    });
    return tasks;
  }

  /// Calls `visit(r, query)` for each query of a task, in the order of its rows.
  template <class Visit>
  void for_queries(const Task& task, const Visit& visit) const {
    for (size_t r = 0, token = task.first_token; r < task.queries(); ++token) {
      for (size_t head = task.first_head; head < task.first_head + task.heads; ++head, ++r) {
        visit(r, pass_.segments[task.segment].query(token, head));
      }
    }
  }

  void run(const Task& task, Arena& scratch) const {
    const Arena::Scope scope(scratch);
    const Rows queries = take_rows(scratch, task.queries(), shape_.key_size);
    for_queries(task, [&](size_t r, Query query) {
      kernels_->scale(&pass_.q[query.row][query.head * queries.width], shape_.scale, queries[r]);
    });
    if (task.partial != nullptr) return sum_span(task, queries, scratch);
    const auto spans = scratch.take<Task>(span_count(task));
    size_t count = 0;
    for_spans(task, [&](Task span) {
      span.partial = scratch.take<float>(partial_floats(task)).data();
      sum_span(spans[count++] = span, queries, scratch);
    });
    merge(spans);
  }

  void sum_span(const Task& task, Rows queries, Arena& scratch) const {
    const Partial partial = partial_of(task);
    kernels_->attend({.shape = &shape_,
                      .segment = &pass_.segments[task.segment],
                      .modifier = &modifier_,
                      .kv_head = task.first_head / group(),
                      .first_token = task.first_token,
                      .first_head = task.first_head,
                      .heads = task.heads,
                      .begin = task.begin,
                      .end = task.end,
                      .queries = queries,
                      .sums = partial.sums,
                      .peaks = partial.peaks,
                      .totals = partial.totals},
                     scratch);
  }

  /// Writes the output of one block from its spans.
  void merge(std::span<const Task> spans) const {
    for_queries(spans[0], [&](size_t r, Query query) {
      const std::span<float> out = pass_.out[query.row].subspan(query.head * shape_.value_size, shape_.value_size);
      if (spans.size() == 1 && modifier_.sink == nullptr) {
        const Partial only = partial_of(spans[0]);
        return kernels_->scale(only.sums[r].data(), only.totals[r] == 0 ? 0 : 1 / only.totals[r], out);
      }
      const float sink = modifier_.sink != nullptr ? modifier_.sink(modifier_.object, query) : -HUGE_VALF;
      float peak = sink;
      for (const Task& task : spans) peak = std::max(peak, partial_of(task).peaks[r]);
      float total = modifier_.sink != nullptr ? std::exp(sink - peak) : 0;
      std::ranges::fill(out, 0.0F);
      for (const Task& task : spans) {
        const Partial partial = partial_of(task);
        const float share = std::exp(partial.peaks[r] - peak);
        total += share * partial.totals[r];
        kernels_->add_scaled(partial.sums[r].data(), share, out);
      }
      kernels_->scale(out.data(), total == 0 ? 0 : 1 / total, out);
    });
  }

  Cpu* cpu_;
  const Kernels* kernels_;
  CachedPass pass_;
  AttentionShape shape_;
  ErasedModifier modifier_;
};

TFX_INLINE void attend_on_cpu(Cpu& cpu, const CachedPass& pass, const ErasedModifier& modifier) {
  AttentionRun(cpu, pass, modifier).attend();
}

TFX_INLINE void attention_weights_on_cpu(const CachedPass& pass, const ErasedModifier& modifier, size_t row, Rows out) {
  const AttentionShape& shape = pass.shape;
  const CachedSegment& segment = segment_of(pass, row);
  const size_t token = row - segment.first_row, position = segment.position + token;
  require_shape("attention_weights", out, shape.heads, segment.end_for(shape, position));
  for (size_t head = 0; head < shape.heads; ++head) {
    const Query query = segment.query(token, head);
    for (size_t start = 0; start < out.width; start += tile_keys) {
      const auto first_key = static_cast<int32_t>(start);
      uint64_t visible = segment.candidates(shape, position, start);
      if (modifier.mask != nullptr) visible = modifier.mask(modifier.object, query, first_key, visible);
      std::array<float, tile_keys> scores{};
      for (size_t j = 0; j < scores.size(); ++j) {
        scores[j] = -HUGE_VALF;
        if ((visible >> j & 1) == 0) continue;
        const CacheRow cached(shape, segment, start + j, head / (shape.heads / shape.kv_heads));
        float score = 0;
        for (size_t i = 0; i < shape.key_size; ++i)
          score += shape.scale * pass.q[row][head * shape.key_size + i] * cached.key(i);
        scores[j] = shape.cap > 0 ? shape.cap * std::tanh(score / shape.cap) : score;
      }
      if (modifier.score != nullptr) modifier.score(modifier.object, query, first_key, visible, scores.data());
      std::copy_n(scores.begin(), std::min(scores.size(), out.width - start), &out[head][start]);
    }
    const float sink = modifier.sink != nullptr ? modifier.sink(modifier.object, query) : -HUGE_VALF;
    const float peak = std::max({std::ranges::max(out[head]), sink, -1e30F});
    float total = std::exp(sink - peak);
    for (float& weight : out[head]) total += weight = std::exp(weight - peak);
    for (float& weight : out[head]) weight = total == 0 ? 0 : weight / total;
  }
}

}  // namespace tfx::detail
