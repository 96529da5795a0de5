#pragma once

// A product's operands, as kernels take them.

#include "tfx/backend/cpu/pack.hpp"
#include "tfx/backend/cuda/channel.cuh"
#include "tfx/backend/cuda/decoders.cuh"
#include "tfx/backend/cuda/patch.cuh"
#include "tfx/backend/offload/queue.hpp"

namespace tfx::detail::gpu {

// The lists of formats that kernels are compiled for.

template <class Block>
using IsCoded = std::bool_constant<CodedBlock<Block>>;
using CodedFormats = boost::mp11::mp_filter<IsCoded, Blocks>;
using FloatFormats = boost::mp11::mp_remove_if<Blocks, IsCoded>;
/// Each has what the layers of a common kind of file have. The experimental kernels are compiled for these.
using FormatMixes =
    boost::mp11::mp_list<boost::mp11::mp_list<Q4_K, Q6_K>, boost::mp11::mp_list<Q5_K, Q6_K>, boost::mp11::mp_list<Q4_0>,
                         boost::mp11::mp_list<Q8_0>, boost::mp11::mp_list<MXFP4>>;

/// Calls `use` with the first of the `FormatMixes` that has the formats whose bits are set. Returns whether one has.
template <class Use>
bool with_format_mix(uint64_t formats, const Use& use) {
  bool found = false;
  boost::mp11::mp_for_each<FormatMixes>([&]<class... Block>(boost::mp11::mp_list<Block...> mix) {
    if ((formats & ~((uint64_t{1} << format_index<Block>) | ...)) == 0 && !std::exchange(found, true)) use(mix);
  });
  return found;
}

inline uint64_t format_bits(const DeviceProduct& product) {
  return uint64_t{1} << product.linear.weight.format.index() |
         uint64_t{1} << product.up.value_or(product.linear).weight.format.index();
}

/// The part of a stack that is on the device.
struct Weights {
  const std::byte* data = nullptr;
  size_t matrix_bytes = 0;
  uint32_t format = 0, lanes = 0, rows = 0, columns = 0;
  uint32_t row_bytes = 0;                       ///< a panel has `lanes` times as many
  uint32_t scale_columns = 0, scale_bytes = 0;  ///< Only `Decoded` formats have scales. The bytes are those of a row.

  static Weights of(const Matrix& matrix) {
    const size_t lanes = matrix.device.lanes;
    return {matrix.device.data,
            packed_bytes(lanes, matrix),
            narrow(matrix.format.index()),
            narrow(lanes),
            narrow(matrix.rows),
            narrow(matrix.columns),
            narrow(strip_bytes(lanes, matrix.format, matrix.columns) / (strip_panels * lanes)),
            narrow(matrix.scale_columns),
            narrow((strip_bytes(lanes, matrix) - strip_bytes(lanes, matrix.format, matrix.columns)) /
                   (strip_panels * lanes))};
  }

  /// Calls `use` with the `std::type_identity` of its format, which is in the list.
  template <class... Block, class Use>
  __device__ void with_format(boost::mp11::mp_list<Block...> /*formats*/, const Use& use) const {
    ((sizeof...(Block) == 1 || format == format_index<Block> ? use(std::type_identity<Block>{}) : void()), ...);
  }

  /// Columns [column, column + 4) of a row, in a `Decoded` format. Columns past the matrix repeat earlier ones.
  __device__ Quad decode(uint32_t matrix, uint32_t row, uint32_t column) const {
    const uint32_t strip_rows = strip_panels * lanes, in_strip = row % strip_rows;
    const std::byte* strip = data + matrix * matrix_bytes + size_t{row - in_strip} * (row_bytes + scale_bytes);
    column = column < columns ? column : 0;
    const Quad values = decode_any(DecodedFormats{}, format, strip + size_t{in_strip / lanes * lanes} * row_bytes,
                                   lanes, row % lanes, column, columns);
    if (scale_columns == 0) return values;
    const auto* scales = reinterpret_cast<const float*>(strip + size_t{strip_rows} * row_bytes) + in_strip;
    if (scale_columns % 4 == 0) return values * Quad::all(__ldg(scales + column / scale_columns * strip_rows));
    return values * Quad::of([&](uint32_t i) {
             return __ldg(scales + min(column + i, columns - 1) / scale_columns * strip_rows);
           });
  }

  /// The panel that has `row`.
  __device__ const std::byte* panel(uint32_t matrix, uint32_t row) const {
    return data + matrix * matrix_bytes + size_t{row / lanes * lanes} * row_bytes;
  }

  /// `row` is a multiple of 4. Rows and runs past the matrix repeat earlier ones.
  template <class Block>
  __device__ Patch<Block> patch(uint32_t matrix, uint32_t row, uint32_t run) const {
    row = row < rows ? row : 0;
    if constexpr (std::same_as<Block, Decoded>) {
      return Patch<Block>(
          [&](uint32_t r, uint32_t quad) { return decode(matrix, row + r, run * run_columns + 4 * quad); });
    } else {
      return {panel(matrix, row), lanes, row % lanes, min(run, (columns - 1) / run_columns), columns};
    }
  }
};

/// A `Selection` among the matrices that are on the device. The default selects the one matrix for every row.
struct Selector {
  const Choice* choices = nullptr;
  uint32_t stack = 1, first = 0, count = 1, repeats = 1;
  const uint32_t* slots = nullptr;

  static Selector of(const Matrix& matrix, const std::optional<Selection>& selection) {
    if (!selection) return {};
    return {selection->choices,          narrow(matrix.count),       narrow(matrix.device.first),
            narrow(matrix.device.count), narrow(selection->repeats), selection->slots};
  }

  /// The row's matrix among those on the device. It is `count` or more if the matrix is elsewhere.
  __device__ uint32_t matrix(uint32_t row) const {
    return slots != nullptr ? slots[in_stack(row)] : in_stack(row) - first;
  }
  __device__ uint32_t in_stack(uint32_t row) const { return choices != nullptr ? choices[row].expert : row % stack; }
  /// Where that matrix's biases start, if each matrix has `outputs`.
  __device__ uint32_t first_bias(uint32_t row, uint32_t outputs) const { return in_stack(row) * outputs; }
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
