#pragma once

// Spreads matrix products over threads: projections, gated pairs, per-head stacks and experts.
// Each output is computed by one thread in a fixed order, so no result depends on the number of threads.

#include "tfx/backend/checks.hpp"
#include "tfx/backend/cpu/cpu.hpp"
#include "tfx/backend/cpu/pack.hpp"

namespace tfx::detail {

class Products {
 public:
  explicit Products(Cpu& cpu) : cpu_(&cpu), kernels_(&cpu.kernels()), scope_(cpu.scratch()) {}

  void project(Input in, std::span<const Projection> projections) {
    const auto matrices = take<const Matrix*>(projections.size());
    for (size_t i = 0; i < projections.size(); ++i) {
      require_projection(in, projections[i]);
      matrices[i] = &projections[i].linear->weight;
    }
    const auto inputs = prepare(in, matrices);
    start_tasks(projections.size(), projections.size() * in.rows.count);
    for (size_t i = 0; i < projections.size(); ++i) add_tasks(i, {matrices[i]}, 0, in.rows.count);

    run_tasks([&](const Piece& piece, Arena& scratch) {
      const Projection& projection = projections[piece.item];
      const Rows tile = multiply(*matrices[piece.item], 0, inputs[piece.item], piece, scratch);
      add_bias(*projection.linear, 0, piece, tile);
      kernels_->activate(projection.activation, {tile.data, tile.count * tile.stride});
      store(tile, piece, projection.out);
    });
  }

  void project_gated(Input in, const Linear& gate, const Linear& up, const Elementwise& activation, Rows out) {
    require_linear(in, gate, out);
    require_linear(in, up, out);
    const auto inputs = prepare(in, std::array{&gate.weight, &up.weight});
    start_tasks(1, in.rows.count);
    add_tasks(0, {&gate.weight, &up.weight}, 0, in.rows.count);
    run_gated(gate, up, inputs[0], inputs[1], activation, out);
  }

  void project_heads(Rows in, const Matrix& stack, Rows out) {
    require_heads(in, stack, out);
    const size_t tokens = in.count / stack.count;
    const Inputs by_token = prepare(in, std::array{&stack})[0];
    const auto by_head = take<const std::byte*>(in.count);
    for (size_t i = 0; i < in.count; ++i) by_head[i] = by_token[i % tokens * stack.count + i / tokens];
    start_tasks(stack.count, in.count);
    for (size_t head = 0; head < stack.count; ++head) add_tasks(head, {&stack}, 0, tokens);

    run_tasks([&](const Piece& piece, Arena& scratch) {
      const size_t head = piece.item;
      const Rows tile = multiply(stack, head, by_head.subspan(head * tokens, tokens), piece, scratch);
      store(tile, piece, Rows{out[head].data(), tokens, out.width, out.stride * stack.count});
    });
  }

  /// Leaves the rows of the experts that are on a device as they are.
  void project_experts(Rows in, const Routing& routing, const Linear& linear, Rows out) {
    require_routed(in, routing, linear, out);
    const Matrix& stack = linear.weight;
    const Grouping groups = group_by_expert(routing, stack);
    const Inputs by_row = prepare(in, std::array{&stack})[0];
    const auto by_use = take<const std::byte*>(groups.uses.size());
    for (size_t i = 0; i < by_use.size(); ++i) by_use[i] = by_row[groups.uses[i].choice / (out.count / in.count)];
    start_tasks(stack.count, by_use.size());
    for (size_t e = 0; e < stack.count; ++e) add_tasks(e, {&stack}, groups.starts[e], groups.starts[e + 1]);

    run_tasks([&](const Piece& piece, Arena& scratch) {
      const Rows tile = multiply(stack, piece.item, by_use, piece, scratch);
      add_bias(linear, piece.item, piece, tile);
      for (size_t t = 0; t < tile.count; ++t) {
        std::ranges::copy(tile[t], &out[groups.uses[piece.first_token + t].choice][first_column(piece)]);
      }
    });
  }

  /// Leaves out the experts that are on a device.
  void mix_experts(Input in, const Routing& routing, const Experts& experts, Output out) {
    require_experts(in, routing, experts, out.rows);
    const Matrix &gate = experts.gate.weight, &up = experts.up.weight, &down = experts.down.weight;
    const size_t count = down.count;
    const Grouping groups = group_by_expert(routing, down);
    const auto by_row = prepare(in, std::array{&gate, &up});
    const size_t uses = groups.uses.size();
    const auto gate_inputs = take<const std::byte*>(uses), up_inputs = take<const std::byte*>(uses);
    for (size_t i = 0; i < uses; ++i) {
      gate_inputs[i] = by_row[0][groups.uses[i].row];
      up_inputs[i] = by_row[1][groups.uses[i].row];
    }
    const Rows hidden = take_rows(cpu_->scratch(), uses, gate.rows);
    start_tasks(count, uses);
    for (size_t e = 0; e < count; ++e) {
      add_tasks(e, {&gate, &up, &down}, groups.starts[e], groups.starts[e + 1]);
    }
    run_gated(experts.gate, experts.up, gate_inputs, up_inputs, experts.activation, hidden);

    // A thread owns some output columns and adds every expert to them, which needs neither locks nor a buffer.
    const Inputs down_inputs = prepare(hidden, std::array{&down})[0];
    cpu_->parallel(strip_count(kernels_->lanes, out.rows.width), [&](size_t begin, size_t end, Arena& scratch) {
      const size_t first = begin * kernels_->strip_rows();
      const Rows owned = out.rows.columns(first, std::min(out.rows.width, end * kernels_->strip_rows()) - first);
      for (size_t row = 0; !out.add && row < owned.count; ++row) std::ranges::fill(owned[row], 0.0F);
      for (const Task& task : tasks_) {
        for_pieces(task, begin, end, scratch, [&](const Piece& piece, Arena& /*scratch*/) {
          const Rows tile = multiply(down, piece.item, down_inputs, piece, scratch);
          add_bias(experts.down, piece.item, piece, tile);
          for (size_t t = 0; t < tile.count; ++t) {
            const Use& use = groups.uses[piece.first_token + t];
            kernels_->add_scaled(tile[t].data(), use.weight,
                                 out.rows[use.row].subspan(first_column(piece), tile.width));
          }
        });
      }
    });
  }

 private:
  static constexpr size_t token_block = 256;    // tokens whose inputs stay in L2 while weights pass
  static constexpr size_t tile_floats = 16384;  // results that stay in cache until they are stored

  /// Prepared rows.
  using Inputs = std::span<const std::byte* const>;

  /// One matrix against a block of tokens. Its strips are units [first_unit, end_unit) of the parallel loop.
  struct Task {
    size_t item, first_token, tokens, first_unit, end_unit;
  };

  /// The part of a task that makes one tile.
  struct Piece {
    size_t item, first_token, tokens, first_strip, strips;
  };

  struct Use {
    size_t choice, row;
    float weight;
  };

  /// Expert e has uses [starts[e], starts[e + 1]).
  struct Grouping {
    std::span<size_t> starts;
    std::span<Use> uses;
  };

  template <class T>
  std::span<T> take(size_t count) {
    return cpu_->scratch().take<T>(count);
  }

  /// Normalises and quantises each row, once for all the matrices that read it the same way.
  std::span<const Inputs> prepare(Input in, std::span<const Matrix* const> matrices) {
    struct Form {
      void (*prepare)(std::span<const float>, std::byte*);
      std::span<std::byte*> rows;
    };
    const auto inputs = take<Inputs>(matrices.size());
    const auto room = take<Form>(matrices.size());
    std::span<Form> forms = room.first(0);
    for (size_t i = 0; i < matrices.size(); ++i) {
      const ProductKernels& product = kernels_->product(matrices[i]->format);
      const auto form = static_cast<size_t>(std::ranges::find(forms, product.prepare, &Form::prepare) - forms.begin());
      if (form == forms.size()) {
        // An odd number of cache lines apart, so that the rows of a tile do not compete for a cache set.
        const size_t bytes =
            round_up(in.rows.width / matrices[i]->format.block_size() * product.input_block_bytes, 64) | 64;
        std::byte* storage = take<std::byte>(bytes * in.rows.count).data();
        forms = room.first(form + 1);
        forms[form] = {product.prepare, take<std::byte*>(in.rows.count)};
        for (size_t row = 0; row < in.rows.count; ++row) forms[form].rows[row] = storage + row * bytes;
      }
      inputs[i] = forms[form].rows;
    }

    cpu_->for_rows(in.rows.count, in.rows.width, [&](size_t row, Arena& scratch) {
      std::span<float> values = in.rows[row];
      if (in.norm != nullptr) {
        values = scratch.take<float>(values.size());
        normalize_row(*kernels_, *in.norm, in.rows[row], values.data());
      }
      for (const Form& form : forms) form.prepare(values, form.rows[row]);
    });
    return inputs;
  }

  Grouping group_by_expert(const Routing& routing, const Matrix& stack) {
    require_choices(routing, stack.count);
    const auto starts = take<size_t>(stack.count + 2);
    std::ranges::fill(starts, 0);
    for (const Choice& choice : routing.choices) starts[choice.expert + 2] += stack.host.holds(choice.expert) ? 1 : 0;
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    const auto uses = take<Use>(starts.back());
    for (size_t i = 0; i < routing.choices.size(); ++i) {
      const auto [expert, weight] = routing.choices[i];
      if (stack.host.holds(expert)) uses[starts[expert + 1]++] = {i, i / routing.per_row, weight};
    }
    return {starts, uses};
  }

  void start_tasks(size_t items, size_t tokens_in_all) {
    tasks_ = take<Task>(items + tokens_in_all / token_block).first(0);
  }
  size_t units() const { return tasks_.empty() ? 0 : tasks_.back().end_unit; }

  /// `matrices`: all that these tokens will pass through. The tasks are for the rows of the first.
  void add_tasks(size_t item, std::initializer_list<const Matrix*> matrices, size_t first_token, size_t end_token) {
    if (first_token == end_token) return;
    for (const Matrix* matrix : matrices) {
      cpu_->count(matrix->rows * matrix->format.row_bytes(matrix->columns),
                  matrix->rows * matrix->columns * (end_token - first_token));
    }
    const size_t rows = (*matrices.begin())->rows;
    while (first_token < end_token) {
      const size_t left = end_token - first_token;
      const size_t tokens = ceil_div(left, ceil_div(left, token_block));
      const Task task{item, first_token, tokens, units(), units() + strip_count(kernels_->lanes, rows)};
      tasks_ = {tasks_.data(), tasks_.size() + 1};
      tasks_.back() = task;
      first_token += tokens;
    }
  }

  template <class Body>
  void for_pieces(const Task& task, size_t first_strip, size_t end_strip, Arena& scratch, const Body& body) const {
    const size_t most = std::max<size_t>(1, tile_floats / (task.tokens * kernels_->strip_rows()));
    for (size_t strip = first_strip; strip < end_strip; strip += most) {
      const Arena::Scope scope(scratch);
      body(Piece{task.item, task.first_token, task.tokens, strip, std::min(most, end_strip - strip)}, scratch);
    }
  }

  template <class Body>
  void run_tasks(const Body& body) {
    cpu_->parallel(units(), [&](size_t begin, size_t end, Arena& scratch) {
      for (auto task = std::ranges::upper_bound(tasks_, begin, {}, &Task::end_unit); begin < end; ++task) {
        const size_t stop = std::min(end, task->end_unit);
        for_pieces(*task, begin - task->first_unit, stop - task->first_unit, scratch, body);
        begin = stop;
      }
    });
  }

  void run_gated(const Linear& gate, const Linear& up, Inputs gate_inputs, Inputs up_inputs,
                 const Elementwise& activation, Rows out) {
    run_tasks([&](const Piece& piece, Arena& scratch) {
      const Rows gates = multiply(gate.weight, piece.item, gate_inputs, piece, scratch);
      const Rows ups = multiply(up.weight, piece.item, up_inputs, piece, scratch);
      add_bias(gate, piece.item, piece, gates);
      add_bias(up, piece.item, piece, ups);
      kernels_->gate(activation, gates.data, {ups.data, ups.count * ups.stride});
      store(ups, piece, out);
    });
  }

  size_t first_column(const Piece& piece) const { return piece.first_strip * kernels_->strip_rows(); }

  /// The piece's results from matrix `part` of the stack, as [token][output].
  Rows multiply(const Matrix& matrix, size_t part, Inputs inputs, const Piece& piece, Arena& scratch) const {
    const Rows tile = take_rows(scratch, piece.tokens, piece.strips * kernels_->strip_rows());
    const size_t bytes = strip_bytes(kernels_->lanes, matrix);
    inputs = inputs.subspan(piece.first_token, piece.tokens);
    const size_t first = (part - matrix.host.first) * strip_count(kernels_->lanes, matrix.rows) + piece.first_strip;
    if (matrix.host.data != nullptr && matrix.scale_columns == 0) {
      const auto kernel = kernels_->product(matrix.format).multiply;
      kernel({matrix.host.data + first * bytes, piece.strips * strip_panels, matrix.columns, inputs, tile.data});
    } else {  // Goes a strip at a time, and packs each from the mapping if it has to.
      const Arena::Scope scope(scratch);
      std::byte* room = matrix.host.data == nullptr ? scratch.take<std::byte>(bytes).data() : nullptr;
      const Rows results = take_rows(scratch, piece.tokens, kernels_->strip_rows());
      for (size_t s = 0; s < piece.strips; ++s) {
        if (room != nullptr) {
          pack_strip(kernels_->lanes, matrix.source.stored[part], matrix.format, piece.first_strip + s, room, scratch);
        }
        multiply_strip(matrix, room != nullptr ? room : matrix.host.data + (first + s) * bytes, inputs, results,
                       tile.columns(s * results.width, results.width));
      }
    }
    return tile.columns(0, std::min(tile.width, matrix.rows - first_column(piece)));
  }

  /// Multiplies one strip into `out`, through `sums`. The columns that share a scale are summed before it is applied.
  void multiply_strip(const Matrix& matrix, const std::byte* strip, Inputs inputs, Rows sums, Rows out) const {
    const auto kernel = kernels_->product(matrix.format).multiply;
    if (matrix.scale_columns == 0) {
      kernel({strip, strip_panels, matrix.columns, inputs, sums.data});
      for (size_t t = 0; t < out.count; ++t) std::ranges::copy(sums[t], out[t].begin());
      return;
    }
    for (size_t t = 0; t < out.count; ++t) std::ranges::fill(out[t], 0.0F);
    const auto* scales =
        reinterpret_cast<const float*>(strip + strip_bytes(kernels_->lanes, matrix.format, matrix.columns));
    for (size_t begin = 0; begin < matrix.columns; begin += matrix.scale_columns, scales += out.width) {
      kernel({strip, strip_panels, matrix.columns, inputs, sums.data, begin,
              std::min(begin + matrix.scale_columns, matrix.columns)});
      for (size_t t = 0; t < out.count; ++t) kernels_->add_product(sums[t].data(), scales, out[t]);
    }
  }

  /// Adds the bias of matrix `part` of the stack.
  void add_bias(const Linear& linear, size_t part, const Piece& piece, Rows tile) const {
    for (size_t t = 0; !linear.bias.empty() && t < tile.count; ++t) {
      kernels_->add_scaled(&linear.bias[part * linear.weight.rows + first_column(piece)], 1, tile[t]);
    }
  }

  void store(Rows tile, const Piece& piece, Output out) const {
    const Rows target = out.rows.slice(piece.first_token, tile.count).columns(first_column(piece), tile.width);
    const auto kernel = out.add ? kernels_->add_scaled : kernels_->scale;
    for (size_t t = 0; t < tile.count; ++t) kernel(tile[t].data(), 1, target[t]);
  }

  Cpu* cpu_;
  const Kernels* kernels_;
  Arena::Scope scope_;
  std::span<Task> tasks_;
};

}  // namespace tfx::detail
