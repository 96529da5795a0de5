#pragma once

// A product's operands, as kernels take them.

#include "tfx/backend/cpu/pack.hpp"
#include "tfx/backend/cuda/channel.cuh"
#include "tfx/backend/cuda/patch.cuh"
#include "tfx/backend/offload/queue.hpp"

namespace tfx::detail::gpu {

/// The part of a stack that is on the device.
struct Weights {
  const std::byte* data = nullptr;
  size_t matrix_bytes = 0;
  uint32_t format = 0, lanes = 0, rows = 0, columns = 0;
  uint32_t row_bytes = 0;  ///< a panel has `lanes` times as many

  static Weights of(const Matrix& matrix) {
    if (matrix.format.has_own_layout())
      throw Error(ErrorCode::unsupported, "the GPU cannot read {}", matrix.format.name());
    const size_t lanes = matrix.device.lanes;
    return {matrix.device.data,
            packed_bytes(lanes, matrix),
            narrow(matrix.format.index()),
            narrow(lanes),
            narrow(matrix.rows),
            narrow(matrix.columns),
            narrow(strip_bytes(lanes, matrix.format, matrix.columns) / (strip_panels * lanes))};
  }

  /// The panel that has `row`.
  __device__ const std::byte* panel(uint32_t matrix, uint32_t row) const {
    return data + matrix * matrix_bytes + size_t{row / lanes * lanes} * row_bytes;
  }

  /// `row` is a multiple of 4. Rows and runs past the matrix repeat earlier ones.
  template <class Block>
  __device__ Patch<Block> patch(uint32_t matrix, uint32_t row, uint32_t run) const {
    row = row < rows ? row : 0;
    return {panel(matrix, row), lanes, row % lanes, min(run, (columns - 1) / run_columns), columns};
  }
};

/// A `Selection` among the matrices that are on the device. The default selects the one matrix for every row.
struct Selector {
  const Choice* choices = nullptr;
  uint32_t stack = 1, first = 0, count = 1, repeats = 1;

  static Selector of(const Matrix& matrix, const std::optional<Selection>& selection) {
    if (!selection) return {};
    return {selection->choices, narrow(matrix.count), narrow(matrix.device.first), narrow(matrix.device.count),
            narrow(selection->repeats)};
  }

  /// `count` or more if the row's matrix is elsewhere.
  __device__ uint32_t matrix(uint32_t row) const {
    return (choices != nullptr ? choices[row].expert : row % stack) - first;
  }
  /// Where that matrix's biases start, if each matrix has `outputs`.
  __device__ uint32_t first_bias(uint32_t row, uint32_t outputs) const { return (first + matrix(row)) * outputs; }
  __device__ uint32_t input(uint32_t row) const { return row / repeats; }
};

/// Rows under an RMS norm, or under none. Its scale is one number a row, so it can wait until the sums are done.
struct ScaledInput {
  Rows rows;
  const float* weight = nullptr;
  float epsilon = 0;
  bool normed = false;

  static bool can_take(const Normalization& norm, size_t width) {
    return !norm.centred && norm.bias.empty() && norm.width == width;
  }
  static ScaledInput of(Input in) {
    if (in.norm == nullptr) return {in.rows};
    return {in.rows, in.norm->weight.empty() ? nullptr : in.norm->weight.data(), in.norm->epsilon, true};
  }

  __device__ Quad weights(uint32_t column) const {
    return weight != nullptr ? Quad::load(weight, column, low(rows.width)) : Quad::all(1);
  }
  __device__ float scale(float squares) const {
    return normed ? rsqrtf(squares / static_cast<float>(rows.width) + epsilon) : 1;
  }
};

/// What turns sums into an output.
struct Epilogue {
  Output out{Rows{}};
  const float *bias = nullptr, *up_bias = nullptr;
  Elementwise activation{};
  bool gated = false;

  static Epilogue of(const DeviceProduct& product) {
    const auto or_null = [](Vector bias) { return bias.empty() ? nullptr : bias.data(); };
    return {product.out, or_null(product.linear.bias), product.up ? or_null(product.up->bias) : nullptr,
            product.activation, product.up.has_value()};
  }

  /// `index` counts among the biases of the whole stack.
  __device__ float operator()(float sum, float up_sum, uint32_t index) const {
    sum += bias != nullptr ? bias[index] : 0;
    return gated ? apply(activation, sum, up_sum + (up_bias != nullptr ? up_bias[index] : 0)) : apply(activation, sum);
  }
};

}  // namespace tfx::detail::gpu
