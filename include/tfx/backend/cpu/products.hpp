#pragma once

// The matrix products on the CPU: projections, gated pairs, per-head stacks and experts.
// Each output is computed by one thread in a fixed order, so no result depends on the number of threads.

#include "tfx/backend/checks.hpp"
#include "tfx/backend/cpu/product_tasks.hpp"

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
    ProductTasks tasks(*cpu_, projections.size());
    for (size_t i = 0; i < projections.size(); ++i) tasks.add(i, {matrices[i]}, 0, in.rows.count);

    tasks.run([&](const Piece& piece, Arena& scratch) {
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
    ProductTasks tasks(*cpu_, 1);
    tasks.add(0, {&gate.weight, &up.weight}, 0, in.rows.count);
    run_gated(tasks, gate, up, inputs[0], inputs[1], activation, out);
  }

  void project_heads(Rows in, const Matrix& stack, Rows out) {
    require_heads(in, stack, out);
    const size_t tokens = in.count / stack.count;
    const Inputs by_token = prepare(in, std::array{&stack})[0];
    const auto by_head = take<const std::byte*>(in.count);
    for (size_t i = 0; i < in.count; ++i) by_head[i] = by_token[i % tokens * stack.count + i / tokens];
    ProductTasks tasks(*cpu_, stack.count);
    for (size_t head = 0; head < stack.count; ++head) tasks.add(head, {&stack}, 0, tokens);

    tasks.run([&](const Piece& piece, Arena& scratch) {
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
    ProductTasks tasks(*cpu_, stack.count);
    for (size_t e = 0; e < stack.count; ++e) tasks.add(e, {&stack}, groups.starts[e], groups.starts[e + 1]);

    tasks.run([&](const Piece& piece, Arena& scratch) {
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
    ProductTasks tasks(*cpu_, count);
    for (size_t e = 0; e < count; ++e) {
      tasks.add(e, {&gate, &up, &down}, groups.starts[e], groups.starts[e + 1]);
    }
    run_gated(tasks, experts.gate, experts.up, gate_inputs, up_inputs, experts.activation, hidden);

    const Inputs down_inputs = prepare(hidden, std::array{&down})[0];
    tasks.move_on_to(down);
    const auto project_down = [&](const Piece& piece, Arena& scratch) {
      const Rows tile = multiply(down, piece.item, down_inputs, piece, scratch);
      add_bias(experts.down, piece.item, piece, tile);
      return tile;
    };
    // Both ways add a row's experts in the order of their numbers, so they give the same bits.
    if (tasks.strips_suffice(down)) {
      mix_by_columns(tasks, groups.uses, project_down, out);
    } else {
      mix_by_experts(tasks, groups.uses, routing.per_row, project_down, out);
    }
  }

 private:
  using Piece = ProductTasks::Piece;
  /// Prepared rows.
  using Inputs = std::span<const std::byte* const>;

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

  /// A thread owns some output columns and adds every expert to them, which needs no buffer.
  template <class Project>
  void mix_by_columns(const ProductTasks& tasks, std::span<const Use> uses, const Project& project_down, Output out) {
    cpu_->parallel(strip_count(kernels_->lanes, out.rows.width), [&](size_t begin, size_t end, Arena& scratch) {
      const size_t first = begin * kernels_->strip_rows();
      const Rows owned = out.rows.columns(first, std::min(out.rows.width, end * kernels_->strip_rows()) - first);
      for (size_t row = 0; !out.add && row < owned.count; ++row) std::ranges::fill(owned[row], 0.0F);
      tasks.run_strips(begin, end, scratch, [&](const Piece& piece, Arena& /*scratch*/) {
        const Rows tile = project_down(piece, scratch);
        for (size_t t = 0; t < tile.count; ++t) {
          const Use& use = uses[piece.first_token + t];
          if (t + 1 < tile.count) {
            prefetch_floats(out.rows[uses[piece.first_token + t + 1].row].subspan(first_column(piece), tile.width));
          }
          kernels_->add_scaled(tile[t].data(), use.weight, out.rows[use.row].subspan(first_column(piece), tile.width));
        }
      });
    });
  }

  /// Each expert's results go to a buffer, which makes as many more tasks as there are experts. A second loop sums
  /// them.
  template <class Project>
  void mix_by_experts(const ProductTasks& tasks, std::span<const Use> uses, size_t per_row, const Project& project_down,
                      Output out) {
    const Rows results = take_rows(cpu_->scratch(), uses.size(), out.rows.width);
    tasks.run([&](const Piece& piece, Arena& scratch) { store(project_down(piece, scratch), piece, results); });

    const auto counts = take<size_t>(out.rows.count), by_row = take<size_t>(out.rows.count * per_row);
    std::ranges::fill(counts, 0);
    for (size_t i = 0; i < uses.size(); ++i) by_row[uses[i].row * per_row + counts[uses[i].row]++] = i;
    constexpr size_t block = 256;  // columns
    const size_t blocks = ceil_div(out.rows.width, block);
    cpu_->for_rows(out.rows.count * blocks, per_row * block, [&](size_t item, Arena& /*scratch*/) {
      const size_t row = item / blocks, first = item % blocks * block;
      const std::span<float> sums = out.rows[row].subspan(first, std::min(block, out.rows.width - first));
      if (!out.add) std::ranges::fill(sums, 0.0F);
      for (const size_t i : by_row.subspan(row * per_row, counts[row])) {
        kernels_->add_scaled(&results[i][first], uses[i].weight, sums);
      }
    });
  }

  void run_gated(const ProductTasks& tasks, const Linear& gate, const Linear& up, Inputs gate_inputs, Inputs up_inputs,
                 const Elementwise& activation, Rows out) {
    tasks.run([&](const Piece& piece, Arena& scratch) {
      const Rows gates = multiply(gate.weight, piece.item, gate_inputs, piece, scratch);
      const Rows ups = multiply(up.weight, piece.item, up_inputs, piece, scratch);
      add_bias(gate, piece.item, piece, gates);
      add_bias(up, piece.item, piece, ups);
      kernels_->gate(activation, gates.data, {ups.data, ups.count * ups.stride});
      store(ups, piece, out);
    });
  }

  size_t first_column(const Piece& piece) const { return piece.first_panel * kernels_->lanes; }

  /// The piece's results from matrix `part` of the stack, as [token][output].
  Rows multiply(const Matrix& matrix, size_t part, Inputs inputs, const Piece& piece, Arena& scratch) const {
    const Rows tile = take_rows(scratch, piece.tokens, piece.panels * kernels_->lanes);
    const Rows filled = tile.columns(0, std::min(tile.width, matrix.rows - first_column(piece)));
    const size_t bytes = strip_bytes(kernels_->lanes, matrix);
    const auto packed = [&](size_t strip) {
      return matrix.host.data + piece.slice.place_of(matrix.host, part, strip) * bytes;
    };
    inputs = inputs.subspan(piece.first_token, piece.tokens);
    if (matrix.host.data != nullptr && matrix.scale_columns == 0) {
      const std::byte* panels =
          packed(piece.first_panel / strip_panels) + piece.first_panel % strip_panels * (bytes / strip_panels);
      kernels_->product(matrix.format).multiply({panels, piece.panels, matrix.columns, inputs, tile.data});
      return filled;
    }

    // The others go a strip at a time, which is packed from the mapping, if it has to be, into memory that stays in L2.
    const Arena::Scope scope(scratch);
    std::byte* room = matrix.host.data == nullptr ? scratch.take<std::byte>(bytes).data() : nullptr;
    for (size_t done = 0; done < piece.panels;) {
      const size_t strip = (piece.first_panel + done) / strip_panels, first = (piece.first_panel + done) % strip_panels;
      const size_t panels = std::min(strip_panels - first, piece.panels - done);
      if (room != nullptr) pack_strip(kernels_->lanes, matrix.source.stored[part], matrix.format, strip, room, scratch);
      multiply_strip(matrix, room != nullptr ? room : packed(strip), first, inputs,
                     tile.columns(done * kernels_->lanes, panels * kernels_->lanes), scratch);
      done += panels;
    }
    return filled;
  }

  /// Multiplies as many panels of one strip as fill `out`, from `first_panel` on. The columns that share a scale are
  /// summed before it is applied.
  void multiply_strip(const Matrix& matrix, const std::byte* strip, size_t first_panel, Inputs inputs, Rows out,
                      Arena& scratch) const {
    const Arena::Scope scope(scratch);
    const Rows sums = take_rows(scratch, out.count, out.width);
    const auto kernel = kernels_->product(matrix.format).multiply;
    const size_t lanes = kernels_->lanes, bytes = strip_bytes(lanes, matrix.format, matrix.columns);
    StripProduct product{strip + first_panel * (bytes / strip_panels), out.width / lanes, matrix.columns, inputs,
                         sums.data};
    if (matrix.scale_columns == 0) {
      kernel(product);
      for (size_t t = 0; t < out.count; ++t) std::ranges::copy(sums[t], out[t].begin());
      return;
    }
    for (size_t t = 0; t < out.count; ++t) std::ranges::fill(out[t], 0.0F);
    const auto* scales = reinterpret_cast<const float*>(strip + bytes);
    for (; product.begin < matrix.columns; product.begin = product.end, scales += kernels_->strip_rows()) {
      product.end = std::min(product.begin + matrix.scale_columns, matrix.columns);
      kernel(product);
      for (size_t t = 0; t < out.count; ++t)
        kernels_->add_product(sums[t].data(), scales + first_panel * lanes, out[t]);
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
    constexpr size_t ahead = 4;  // The target's rows are too far apart for the hardware to foresee.
    for (size_t t = 0; t < tile.count; ++t) {
      if (t + ahead < tile.count) prefetch_floats(target[t + ahead]);
      kernel(tile[t].data(), 1, target[t]);
    }
  }

  Cpu* cpu_;
  const Kernels* kernels_;
  Arena::Scope scope_;
};

}  // namespace tfx::detail
