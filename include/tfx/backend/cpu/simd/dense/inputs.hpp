#pragma once

// The inputs of dense products. A prepared row starts with the form that the plain kernels read, because few tokens go
// to those, and a dense form follows it.
//
// The headers of this folder are compiled for one target only, so they have ordinary guards.

#include "tfx/backend/cpu/simd/vectors.hpp"

HWY_BEFORE_NAMESPACE();
namespace tfx::detail::HWY_NAMESPACE::dense {

/// Dense products take multiples of this many columns. Their values then fill whole cache lines, so aligning them needs
/// no more room than the rest of the row's last line.
inline constexpr size_t column_multiple = 64;

/// The offsets of a prepared row's dense parts.
struct InputLayout {
  size_t values;       ///< a byte or a bf16 for each column
  size_t factors = 0;  ///< for bytes: each block's float scale, followed by its `InputSums`
  size_t factor_bytes_per_block = 0;
};

/// The inputs of the plain kernels alone, in blocks of `columns`.
template <class Input, size_t columns>
struct PlainInputs {
  static constexpr size_t block = columns, block_bytes = sizeof(Input);
  static void prepare(std::span<const float> row, std::byte* input) { Input::prepare(row, input); }
};

/// The sums of levels that follow a block's scale.
enum class InputSums : uint8_t {
  none,
  groups,  ///< those of the `InputBlock`, for a format with minima
  total,   ///< one int32
};

/// The levels of an `InputBlock` again, as one run of bytes.
template <class Input, InputSums sums>
struct ByteInputs {
  static constexpr size_t block = sizeof(Input::levels);
  static constexpr size_t sum_bytes = sums == InputSums::groups  ? sizeof(Input::sums)
                                      : sums == InputSums::total ? sizeof(int32_t)
                                                                 : 0;
  static constexpr size_t factor_bytes = sizeof(float) + sum_bytes;
  static constexpr size_t block_bytes = sizeof(Input) + factor_bytes + block;

  static InputLayout layout(size_t columns) {
    const size_t blocks = columns / block;
    return {round_up(blocks * (sizeof(Input) + factor_bytes), 64), blocks * sizeof(Input), factor_bytes};
  }

  static void prepare(std::span<const float> row, std::byte* input) {
    Input::prepare(row, input);
    if (row.size() % column_multiple != 0) return;
    const InputLayout parts = layout(row.size());
    for (size_t b = 0; b < row.size() / block; ++b) {
      const Input& rounded = reinterpret_cast<const Input*>(input)[b];
      std::byte* factors = input + parts.factors + b * factor_bytes;
      std::memcpy(input + parts.values + b * block, rounded.levels, block);
      std::memcpy(factors, &rounded.scale, sizeof(float));
      if constexpr (sums == InputSums::groups) std::memcpy(factors + sizeof(float), rounded.sums, sum_bytes);
      if constexpr (sums == InputSums::total) {
        const int32_t total = total_of(rounded);
        std::memcpy(factors + sizeof(float), &total, sum_bytes);
      }
    }
  }

 private:
  static HWY_INLINE int32_t total_of(const Input& rounded) {
    Ints total = hn::Zero(i32);
    for (size_t i = 0; i < block; i += 4 * lanes) {
      total = hn::SumOfMulQuadAccumulate(i32, hn::Set(u8, 1), hn::LoadU(i8, rounded.levels + i), total);
    }
    return hn::ReduceSum(i32, total);
  }
};

/// The inputs `Before`, followed by the row in bf16.
template <class Before>
struct BFloatInputs {
  static constexpr size_t block = Before::block, block_bytes = Before::block_bytes + block * sizeof(BFloat);

  static InputLayout layout(size_t columns) { return {round_up(columns / block * Before::block_bytes, 64)}; }

  static void prepare(std::span<const float> row, std::byte* input) {
    Before::prepare(row, input);
    if (row.size() % column_multiple != 0) return;
    const hn::Rebind<hwy::bfloat16_t, decltype(f32)> narrow;
    auto* values = reinterpret_cast<hwy::bfloat16_t*>(input + layout(row.size()).values);
    for (size_t i = 0; i < row.size(); i += lanes) {
      hn::StoreU(hn::DemoteTo(narrow, hn::LoadU(f32, &row[i])), narrow, values + i);
    }
  }
};

}  // namespace tfx::detail::HWY_NAMESPACE::dense
HWY_AFTER_NAMESPACE();
