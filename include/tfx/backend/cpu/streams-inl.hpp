#pragma once

// The CPU forms of the operations of hyper-connections.

#include <cmath>

#include "tfx/backend/cpu/cpu.hpp"
#include "tfx/backend/cpu/kernels.hpp"
#include "tfx/backend/operations/streams.hpp"

namespace tfx {
namespace detail {

/// Takes the softmax of each row of a square matrix of logits, and then normalises its columns and rows in turn.
inline void sinkhorn(Rows matrix, size_t iterations, float epsilon) {
  const size_t n = matrix.count;
  const auto normalize = [&](size_t between_lines, size_t along_line) {
    for (size_t line = 0; line < n; ++line) {
      float* first = matrix.data + line * between_lines;
      float total = 0;
      for (size_t i = 0; i < n; ++i) total += first[i * along_line];
      for (size_t i = 0; i < n; ++i) first[i * along_line] /= total + epsilon;
    }
  };
  for (size_t row = 0; row < n; ++row) {
    const float peak = std::ranges::max(matrix[row]);
    float total = 0;
    for (float& value : matrix[row]) total += value = std::exp(value - peak);
    for (float& value : matrix[row]) value = value / total + epsilon;
  }
  for (size_t iteration = 0; iteration < iterations; ++iteration) {
    if (iteration > 0) normalize(matrix.stride, 1);
    normalize(1, matrix.stride);
  }
}

}  // namespace detail

TFX_INLINE void op::ConstrainStreamWeights::run(Cpu& cpu) const {
  cpu.for_rows(x.count, 4 * iterations * x.width, [&](size_t row, Scratch& /*scratch*/) {
    const std::span<float> values = x[row];
    for (size_t i = 0; i < values.size(); ++i) {
      const size_t part = std::min<size_t>(i / streams, 2);
      const float logit = values[i] * scales[part] + bias[i];
      values[i] = part == 0 ? 1 / (1 + std::exp(-logit)) + epsilon : part == 1 ? 2 / (1 + std::exp(-logit)) : logit;
    }
    if (scales.size() > 1) detail::sinkhorn({&values[2 * streams], streams, streams, streams}, iterations, epsilon);
  });
}

TFX_INLINE void op::ReadStreams::run(Cpu& cpu) const {
  cpu.for_rows(out.count, streams.width, [&](size_t row, Scratch& /*scratch*/) {
    std::ranges::fill(out[row], 0.0F);
    for (size_t i = 0; i < weights.width; ++i) {
      cpu.kernels().add_scaled(&streams[row][i * out.width], weights[row][i], out[row]);
    }
  });
}

TFX_INLINE void op::WriteStreams::run(Cpu& cpu) const {
  const size_t count = weights.width;
  cpu.for_rows(in.count, count * streams.width, [&](size_t row, Scratch& scratch) {
    const Rows now = streams.slice(row, 1).split(in.width);
    if (mixing.width > 0) {
      const Rows before = detail::take_rows(scratch, count, in.width);
      std::ranges::copy(streams[row], before.data);
      std::ranges::fill(streams[row], 0.0F);
      for (size_t i = 0; i < mixing.width; ++i) {
        cpu.kernels().add_scaled(before[i / count].data(), mixing[row][i], now[i % count]);
      }
    }
    for (size_t j = 0; j < count; ++j) cpu.kernels().add_scaled(in[row].data(), weights[row][j], now[j]);
  });
}

}  // namespace tfx
