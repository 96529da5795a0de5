#pragma once

#include "support/kernel_rig.hpp"

namespace test {

/// Blocks of random bits that decode to moderate values. Rows 0 and 1 have the extreme codes, to provoke any overflow.
inline tfx::Tensor random_weights(Rig& rig, tfx::Format format, size_t columns, size_t rows) {
  if (!format.is_quantized()) return tfx::Tensor::from(rig.rows(1, columns * rows)[0], {columns, rows}, format);
  const size_t block_bytes = format.row_bytes(format.block_size()), row_bytes = format.row_bytes(columns);
  const auto bytes = std::make_shared<std::vector<std::byte>>(rows * row_bytes);
  std::vector<float> values(format.block_size());
  for (size_t at = 0; at < bytes->size(); at += block_bytes) {
    const std::span block(&(*bytes)[at], block_bytes);
    const auto moderate = [&] {
      format.decode(block.data(), values);
      return std::ranges::all_of(values, [](float v) { return std::abs(v) < 1e4F; }) && dot(values, values) > 1e-4;
    };
    do {
      for (std::byte& byte : block) byte = static_cast<std::byte>(rig.random()());
    } while (!moderate());
    for (size_t i = 0; at < 2 * row_bytes && i < block_bytes; ++i) {
      const std::byte before = std::exchange(block[i], static_cast<std::byte>(at < row_bytes ? 0xFF : 0));
      if (!moderate()) block[i] = before;
    }
  }
  return {format, {columns, rows}, {bytes, bytes->data()}};
}

/// Inputs that rounding to 8 bits leaves as they are, so that only float rounding may differ. Row 0 is all extremes.
inline Rows exact_inputs(Rig& rig, size_t count, size_t width) {
  const Rows x = rig.rows(count, width);
  for (size_t row = 0; row < count; ++row) {
    for (size_t i = 0; i < width; ++i) {
      const auto level = row == 0 || i % 32 == 0 ? 127 : static_cast<float>(rig.random()() % 255) - 127;
      x[row][i] = std::ldexp(level, -static_cast<int>((row + i / 256) % 5));
    }
  }
  return x;
}

inline void check_products(Rig& rig, tfx::Format format, size_t most_outputs = SIZE_MAX) {
  struct Case {
    size_t tokens, rows, columns;
    bool repack = true;
  };
  for (const Case& size : {Case{1, 1, 1}, Case{1, 203, 768}, Case{2, 33, 300}, Case{3, 7, 2900}, Case{5, 70, 100},
                           Case{7, 16, 64}, Case{18, 40, 1300}, Case{270, 5, 33}, Case{390, 37, 130}, Case{1, 40, 9000},
                           Case{9, 515, 130}, Case{385, 513, 129}, Case{4, 70, 256, false}}) {
    if (size.tokens * size.rows > most_outputs) continue;
    const size_t columns = tfx::detail::round_up(size.columns, format.block_size());
    const tfx::Tensor weights = random_weights(rig, format, columns, size.rows);
    const std::vector<float> values = weights.values();
    const tfx::Linear linear{rig.matrix({weights}, size.repack), rig.vector(size.rows)};
    const Rows x = exact_inputs(rig, size.tokens, columns), before = rig.rows(size.tokens, size.rows + 1),
               out = rig.copy(before);
    rig.ops().project(x, linear, {out.columns(0, size.rows), true});

    for (size_t t = 0; t < size.tokens; t += size.tokens * size.rows > 100'000 ? 24 : 1) {
      for (size_t r = 0; r < size.rows; ++r) {
        const std::span row(&values[r * columns], columns);
        // Float sums err in proportion to their terms, which |w| |x| bounds.
        // Beyond a few tokens, tensor cores take a weight that was rounded with its step and its floor.
        const double tolerance = (2e-6 + (size.tokens >= rig.least_rounded_rows ? 3 * rig.rounding() : 0)) *
                                 (std::sqrt(dot(row, row) * dot(x[t], x[t])) + 4);
        double sum = double{before[t][r]} + linear.bias[r];
        for (size_t i = 0; i < columns; ++i) sum += double{row[i]} * x[t][i];
        rig.expect(out[t][r], sum, tolerance);
      }
      rig.expect(out[t][size.rows], before[t][size.rows], 0);
    }
  }
}

/// An input is off by at most half a step of its block, and the errors are independent.
inline void check_input_rounding(Rig& rig) {
  constexpr size_t columns = 512, rows = 9;
  for (const char* name : {"Q4_0", "Q4_K", "Q6_K"}) {
    const tfx::Tensor weights = random_weights(rig, tfx::Format::named(name), columns, rows);
    const std::vector<float> values = weights.values();
    const Rows x = rig.rows(3, columns), out = rig.rows(3, rows);
    std::ranges::fill(x[2], 0.0F);
    rig.ops().project(x, {rig.matrix({weights})}, out);
    for (size_t i = 0; i < 3 * rows; ++i) {
      const std::span row(&values[i % rows * columns], columns);
      const double step = std::max(std::ranges::max(x[i / rows]), -std::ranges::min(x[i / rows])) / 127;
      rig.expect(out[i / rows][i % rows], dot(row, x[i / rows]), 5 * step * std::sqrt(dot(row, row) / 12));
    }
  }
}

inline std::vector<float> times(const tfx::Tensor& matrix, std::span<const float> x) {
  const std::vector<float> values = matrix.values();
  std::vector<float> result(matrix.rows());
  for (size_t r = 0; r < result.size(); ++r) result[r] = static_cast<float>(dot({&values[r * x.size()], x.size()}, x));
  return result;
}

/// One expert has several tiles of rows, one a few, and one none.
inline void check_routed_products(Rig& rig) {
  constexpr size_t count = 4, columns = 512, rows = 150, per_row = 2;
  std::vector<tfx::Tensor> stack(count);
  for (tfx::Tensor& matrix : stack) matrix = random_weights(rig, tfx::Format::named("Q4_K"), columns, rows);
  const tfx::Matrix packed = rig.matrix(stack);
  for (const size_t tokens : {1U, 3U, 140U}) {
    std::vector<tfx::Choice> choices;
    for (size_t t = 0; t < tokens; ++t) choices.insert(choices.end(), {{3, 0}, {t % 20 == 0 ? 0U : 1U, 0}});
    const Rows x = exact_inputs(rig, tokens, columns), out = rig.rows(choices.size(), rows);
    rig.ops().project_experts(x, {choices, per_row}, {packed}, out);
    for (size_t e = 0; e < count; ++e) {
      const std::vector<float> values = stack[e].values();
      for (size_t i = 0; i < choices.size() * rows; ++i) {
        if (choices[i / rows].expert != e) continue;
        const std::span<const float> row(&values[i % rows * columns], columns), input = x[i / rows / per_row];
        rig.expect(out[i / rows][i % rows], dot(row, input),
                   (2e-6 + 3 * rig.rounding()) * std::sqrt(dot(row, row) * dot(input, input)));
      }
    }
  }
}

inline void check_stacks(Rig& rig) {
  constexpr size_t count = 4, width = 37, hidden = 21, tokens = 12;
  std::vector<tfx::Tensor> gates, ups, downs;
  for (size_t e = 0; e < count; ++e) {
    gates.push_back(rig.float_tensor(width, hidden));
    ups.push_back(rig.float_tensor(width, hidden));
    downs.push_back(rig.float_tensor(hidden, width));
  }
  const auto gated = [&](size_t e, std::span<const float> x) {
    std::vector<float> result = times(ups[e], x);
    const std::vector<float> gate = times(gates[e], x);
    for (size_t i = 0; i < hidden; ++i) result[i] *= static_cast<float>(gate[i] * sigmoid(gate[i]));
    return result;
  };
  std::vector<tfx::Choice> choices;
  for (uint32_t t = 0; t < tokens; ++t) {
    choices.insert(choices.end(), {{t == 5 ? 1U : 3U, 0.25F}, {0, 1.5F}});  // Expert 2 is idle.
  }

  const tfx::Experts experts{{rig.matrix(gates)}, {rig.matrix(ups)}, {rig.matrix(downs)}, {tfx::Elementwise::silu}};
  const Rows x = rig.rows(tokens, width), mixed = rig.rows(tokens, width), by_head = rig.rows(tokens, hidden),
             pair = rig.rows(tokens, hidden);
  rig.ops().mix_experts(x, {choices, 2}, experts, mixed);
  rig.ops().project_heads(x, experts.up.weight, by_head);
  rig.ops().project_gated(x, {rig.matrix({gates[0]})}, {rig.matrix({ups[0]})}, experts.activation, pair);
  for (size_t t = 0; t < tokens; ++t) {
    const auto expert = [&](size_t e) { return times(downs[e], gated(e, x[t])); };
    const auto first = expert(choices[2 * t].expert), second = expert(0), head = times(ups[t % count], x[t]),
               plain = gated(0, x[t]);
    for (size_t i = 0; i < width; ++i) rig.expect(mixed[t][i], 0.25 * first[i] + 1.5 * second[i], 2e-4);
    for (size_t i = 0; i < hidden; ++i) rig.expect(by_head[t][i], head[i], 1e-5);
    for (size_t i = 0; i < hidden; ++i) rig.expect(pair[t][i], plain[i], 1e-4);
  }
}

}  // namespace test
