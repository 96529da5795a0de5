#pragma once

// Spreads attention over threads. The split depends only on the shapes, so no result depends on the number of threads.

#include "tfx/backend/cpu/cache_row.hpp"
#include "tfx/backend/cpu/turn_table.hpp"
#include "tfx/backend/ops.hpp"

namespace tfx::detail {

class AttentionRun {
 public:
  AttentionRun(Workspace& workspace, const AttentionPass& pass)
      : workspace_(&workspace),
        kernels_(&workspace.kernels()),
        pass_(pass),
        shape_(pass.shape),
        scope_(workspace.scratch()) {
    require_pass(pass);
  }

  void attend(TurnTable& table) {
    for (size_t s = 0; s < pass_.segments.size(); ++s) {
      KvTiles::extend(*pass_.caches[s], pass_.segments[s].position, pass_.segments[s].rows);
    }
    const size_t rows = pass_.q.count;
    const Rows turns =
        pass_.rotation != nullptr ? table.get(*workspace_, *pass_.rotation, pass_.segments, rows) : Rows{};
    workspace_->for_rows(shape_.kv_heads * rows, 4 * (group() + 2) * shape_.key_size,
                         [&](size_t i, Arena& scratch) { prepare(i % rows, i / rows, turns, scratch); });

    const std::span<const Task> tasks = plan();
    workspace_->parallel(tasks.size(), [&](size_t begin, size_t end, Arena& scratch) {
      for (size_t i = begin; i < end; ++i) run(tasks[i], scratch);
    });
    if (std::ranges::all_of(tasks, [](const Task& task) { return task.spans == 1; })) return;
    workspace_->for_rows(tasks.size(), group() * shape_.value_size, [&](size_t i, Arena& /*scratch*/) {
      if (tasks[i].spans > 1) merge(tasks.subspan(i, tasks[i].spans));
    });
  }

  /// Recomputes one row's softmax in plain loops, as only observers ask for it.
  void weights(size_t row, Rows out) const {
    require(row < pass_.q.count, "attention_weights", "there is no such row");
    require(shape_.causal, "attention_weights", "they are given for causal attention only");
    const size_t s = segment_of(row);
    const size_t position = pass_.segments[s].position + row - pass_.segments[s].first_row;
    require_shape("attention_weights", out, shape_.heads, position + 1);
    for (size_t head = 0; head < shape_.heads; ++head) {
      std::ranges::fill(out[head], -HUGE_VALF);
      for (size_t j = shape_.first_visible(position); j <= position; ++j) {
        const CacheRow cached(shape_, *pass_.caches[s], j, head / group());
        float score = 0;
        for (size_t i = 0; i < shape_.key_size; ++i) {
          score += shape_.scale * pass_.q[row][head * shape_.key_size + i] * cached.key(i);
        }
        out[head][j] = shape_.cap > 0 ? shape_.cap * std::tanh(score / shape_.cap) : score;
      }
      const float peak = std::ranges::max(out[head]);
      float total = 0;
      for (float& weight : out[head]) total += weight = std::exp(weight - peak);
      kernels_->scale(out[head].data(), 1 / total, out[head]);
    }
  }

 private:
  static constexpr size_t tile = KvLayout::tile, panel = KvLayout::panel;
  static constexpr size_t block_queries = 48;  // queries that pass over a tile while it is in L1
  /// The context is summed in spans, which a lone block of queries gives to all threads. They start at multiples of
  /// this in every step, so that no result depends on the batch.
  static constexpr size_t span_positions = 512;

  /// A block of tokens, one key head, and all or one of its spans.
  struct Task {
    size_t segment, kv_head, first_token, tokens, begin, end;
    size_t spans;    // in the first task of a block, the number of its tasks; 0 in the others
    float* partial;  // for `merge`; null if this task is the whole block
  };

  /// A task's results, before they are normalised.
  struct Partial {
    Rows sums;
    float *peaks, *totals;
  };

  size_t group() const { return shape_.heads / shape_.kv_heads; }

  size_t segment_of(size_t row) const {
    return static_cast<size_t>(std::ranges::upper_bound(pass_.segments, row, {}, &Segment::first_row) -
                               pass_.segments.begin()) -
           1;
  }

  size_t partial_floats(size_t tokens) const { return tokens * group() * (round_up(shape_.value_size, panel) + 2); }

  Partial partial_at(float* memory, size_t tokens) const {
    const size_t count = tokens * group(), width = round_up(shape_.value_size, panel);
    return {{memory, count, width, width}, memory + count * width, memory + count * (width + 1)};
  }

  /// Norms and rotates one key head and its queries, and stores the key and the value.
  void prepare(size_t row, size_t kv_head, Rows turns, Arena& scratch) const {
    const auto ready = [&](Rows x, size_t head, const Normalization* norm) {
      float* values = &x[row][head * shape_.key_size];
      if (norm != nullptr) kernels_->normalize(*norm, head, values, values);
      if (pass_.rotation != nullptr) kernels_->rotate(*pass_.rotation, turns[row].data(), values);
      return std::span(values, shape_.key_size);
    };
    for (size_t head = kv_head * group(); head < (kv_head + 1) * group(); ++head) {
      ready(pass_.q, head, pass_.query_norm);
    }
    const std::span<float> key = ready(pass_.k, kv_head, pass_.key_norm);

    const size_t s = segment_of(row);
    const size_t position = pass_.segments[s].position + row - pass_.segments[s].first_row;
    const std::span<float> value =
        shape_.latent ? key : pass_.v[row].subspan(kv_head * shape_.value_size, shape_.value_size);
    CacheRow(shape_, *pass_.caches[s], position, kv_head).store(*kernels_, key, value, scratch);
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

  template <class Visit>
  void for_tasks(const Visit& visit) const {
    const size_t block_tokens = std::max<size_t>(1, block_queries / group());
    for (size_t kv_head = 0; kv_head < shape_.kv_heads; ++kv_head) {
      for (size_t s = 0; s < pass_.segments.size(); ++s) {
        const Segment& segment = pass_.segments[s];
        for (size_t block = ceil_div(segment.rows, block_tokens);
             block-- > 0;) {  // Late blocks cost most, so they go first.
          const size_t first = block * block_tokens, tokens = std::min(block_tokens, segment.rows - first);
          const size_t begin = shape_.first_visible(segment.position + first) / tile * tile;
          const size_t end = segment.position + (shape_.causal ? first + tokens : segment.rows);
          const Task whole{s, kv_head, first, tokens, begin, end, 1, nullptr};
          segment.rows <= block_tokens ? for_spans(whole, visit) : visit(whole);
        }
      }
    }
  }

  std::span<const Task> plan() {
    size_t count = 0;
    for_tasks([&](const Task& /*task*/) { ++count; });
    const auto tasks = workspace_->scratch().take<Task>(count);
    count = 0;
    for_tasks([&](Task task) {
      if (task.spans != 1) task.partial = workspace_->scratch().take<float>(partial_floats(task.tokens)).data();
      tasks[count++] = task;
      const size_t positions = task.end - task.begin;
      workspace_->count(task.first_token == 0 ? positions * KvLayout(shape_).head_bytes / tile : 0,
                        positions * task.tokens * group() * (shape_.key_size + shape_.value_size));
    });
    return tasks;
  }

  /// Query r of a task, among `rows` whose heads are `size` wide.
  std::span<float> head_of(const Task& task, size_t r, Rows rows, size_t size) const {
    return rows[pass_.segments[task.segment].first_row + task.first_token + r / group()].subspan(
        (task.kv_head * group() + r % group()) * size, size);
  }

  void run(const Task& task, Arena& scratch) const {
    const Arena::Scope scope(scratch);
    const Rows queries = take_rows(scratch, task.tokens * group(), shape_.key_size);
    for (size_t r = 0; r < queries.count; ++r) {
      kernels_->scale(head_of(task, r, pass_.q, queries.width).data(), shape_.scale, queries[r]);
    }
    if (task.partial != nullptr) return sum_span(task, queries, scratch);
    const auto spans = scratch.take<Task>(span_count(task));
    size_t count = 0;
    for_spans(task, [&](Task span) {
      span.partial = scratch.take<float>(partial_floats(task.tokens)).data();
      sum_span(spans[count++] = span, queries, scratch);
    });
    merge(spans);
  }

  void sum_span(const Task& task, Rows queries, Arena& scratch) const {
    const Arena::Scope scope(scratch);
    const Partial partial = partial_at(task.partial, task.tokens);
    kernels_->attend(
        {.shape = &shape_,
         .cache = pass_.caches[task.segment],
         .kv_head = task.kv_head,
         .position = pass_.segments[task.segment].position + task.first_token,
         .begin = task.begin,
         .end = task.end,
         .queries = queries,
         .sums = partial.sums,
         .peaks = partial.peaks,
         .totals = partial.totals,
         .scores = scratch.take<float>(queries.count * (tile + 1)).data(),
         .staging =
             scratch.take<Half>(shape_.latent || shape_.quantized ? 2 * KvLayout(shape_).head_elements : 0).data()});
  }

  /// Writes the output of one block from its spans.
  void merge(std::span<const Task> spans) const {
    const size_t tokens = spans[0].tokens;
    for (size_t r = 0; r < tokens * group(); ++r) {
      float peak = -HUGE_VALF, total = 0;
      for (const Task& task : spans) peak = std::max(peak, partial_at(task.partial, tokens).peaks[r]);
      const std::span<float> out = head_of(spans[0], r, pass_.out, shape_.value_size);
      std::ranges::fill(out, 0.0F);
      for (const Task& task : spans) {
        const Partial partial = partial_at(task.partial, tokens);
        const float share = std::exp(partial.peaks[r] - peak);
        total += share * partial.totals[r];
        kernels_->add_scaled(partial.sums[r].data(), share, out);
      }
      kernels_->scale(out.data(), 1 / total, out);
    }
  }

  Workspace* workspace_;
  const Kernels* kernels_;
  AttentionPass pass_;
  AttentionShape shape_;
  Arena::Scope scope_;
};

}  // namespace tfx::detail
