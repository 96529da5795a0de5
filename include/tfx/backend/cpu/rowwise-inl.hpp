#pragma once

// The CPU forms of the row-wise operations: they spread the rows over threads, and call the target's kernel on each.

#include "tfx/backend/cpu/kernels.hpp"
#include "tfx/backend/cpu/routing.hpp"
#include "tfx/backend/cpu/turn_table.hpp"
#include "tfx/backend/operations/rowwise.hpp"

namespace tfx {
namespace detail {

template <class Body>
void each_row(Cpu& cpu, Rows rows, const Body& body) {
  cpu.for_rows(rows.count, rows.width, [&](size_t row, Scratch& /*scratch*/) { body(row); });
}

}  // namespace detail

TFX_INLINE void op::LookUp::run(Cpu& cpu) const {
  for (const Token index : indices) {
    if (index < 0 || static_cast<size_t>(index) >= table->rows()) {
      throw Error(ErrorCode::invalid_argument, "look_up: a table of {} rows has no row {}", table->rows(), index);
    }
  }
  detail::each_row(cpu, out, [&](size_t row) { table->decode_row(static_cast<size_t>(indices[row]), out[row]); });
}

TFX_INLINE void op::Copy::run(Cpu& cpu) const {
  const auto kernel = out.add ? cpu.kernels().add_scaled : cpu.kernels().scale;
  detail::each_row(cpu, in, [&](size_t row) { kernel(in[row].data(), scale, out.rows[row]); });
}

TFX_INLINE void op::Multiply::run(Cpu& cpu) const {
  detail::each_row(cpu, x, [&](size_t row) {
    if (factors.width == 1) {
      cpu.kernels().scale(x[row].data(), factors[row][0], x[row]);
    } else {
      cpu.kernels().multiply(factors[row].data(), x[row]);
    }
  });
}

TFX_INLINE void op::Activate::run(Cpu& cpu) const {
  detail::each_row(cpu, x, [&](size_t row) { cpu.kernels().activate(function, x[row]); });
}

TFX_INLINE void op::Gate::run(Cpu& cpu) const {
  detail::each_row(cpu, ups, [&](size_t row) { cpu.kernels().gate(function, gates[row].data(), ups[row]); });
}

TFX_INLINE void op::Normalize::run(Cpu& cpu) const {
  detail::each_row(cpu, in, [&](size_t row) { detail::normalize_row(cpu.kernels(), norm, in[row], out[row].data()); });
}

TFX_INLINE void op::Rotate::run(Cpu& cpu) const {
  const Rows turns = cpu.turns().get(cpu, rotation, segments, coordinates, x.count);
  detail::each_row(cpu, x, [&](size_t row) {
    for (size_t i = 0; i < x.width; i += rotation.head_size)
      cpu.kernels().rotate(rotation, turns[row].data(), &x[row][i]);
  });
}

TFX_INLINE void op::Route::run(Cpu& cpu) const {
  cpu.for_rows(logits.count, 8 * logits.width,
               [&](size_t row, Scratch& scratch) { detail::route_row(rule, logits[row], out[row], scratch); });
}

TFX_INLINE void op::Weigh::run(Cpu& cpu) const {
  cpu.for_rows(out.rows.count, routing.per_row * out.rows.width, [&](size_t row, Scratch& /*scratch*/) {
    if (!out.add) std::ranges::fill(out.rows[row], 0.0F);
    for (size_t i = row * routing.per_row; i < (row + 1) * routing.per_row; ++i) {
      const auto [expert, weight] = routing.choices[i];
      if (counts(expert)) cpu.kernels().add_scaled(by_choice[i].data(), weight, out.rows[row]);
    }
  });
}

}  // namespace tfx
