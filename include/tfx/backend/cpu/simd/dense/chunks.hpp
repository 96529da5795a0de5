#pragma once

// What dense products share. They expand weights, a chunk at a time, to plain matrices of bytes or bf16 in which groups
// have no scales, so that long runs of multiplications need nothing in between.

#include "tfx/backend/cpu/amx.hpp"
#include "tfx/backend/cpu/simd/dense/inputs.hpp"

HWY_BEFORE_NAMESPACE();
namespace tfx::detail::HWY_NAMESPACE::dense {

inline constexpr size_t chunk_columns = 256, vector_bytes = 4 * lanes;

/// The arithmetic of expanded weights. Formats that agree on it share their multiply loops.
struct Form {
  WeightType low;                ///< of the first plane
  size_t block = chunk_columns;  ///< the columns that share `RowScales`
  size_t minima = 0;             ///< in each row of a block
  int shift = 0;                 ///< Unless it is 0 there are two planes, and a weight is low + (high << shift).
  WeightType high = low;

  constexpr size_t planes() const { return shift == 0 ? 1 : 2; }
  constexpr size_t value_bytes() const { return low == WeightType::bfloat ? 2 : 1; }
  /// A step is the columns that are expanded at once, and that one tile instruction multiplies.
  constexpr size_t step_columns() const { return std::min(block, TileConfig::max_row_bytes / value_bytes()); }
  constexpr size_t step_vectors() const { return step_columns() * value_bytes() / 4; }
};

/// What turns the integer sums of one block of a panel into floats.
template <size_t count>
struct RowScales {
  Sized<Floats> d, dmin;
  Sized<Shorts> minima[count / 2];
};
template <>
struct RowScales<1> {
  Sized<Floats> d, dmin;
};
template <>
struct RowScales<0> {
  Sized<Floats> d;
};

/// `chunk_columns` of one panel. Each lane of a vector has four bytes of one row, as tiles and vectors both want them.
template <Form form>
struct Chunk {
  Sized<Octets> weights[form.planes()][chunk_columns / form.step_columns()][form.step_vectors()];
  RowScales<form.minima> scales[chunk_columns / form.block];  ///< not for bf16
};

/// A product, with the means to read its format.
template <Form form>
struct Product : StripProduct {
  InputLayout layout;
  /// Expands one step of the chunk that starts at `packed`. The steps of a chunk must come in order.
  void (*expand)(const std::byte* packed, size_t step, Chunk<form>& chunk);
  size_t packed_chunk_bytes;

  size_t offset(size_t panel, size_t column) const {
    return (panel * columns + column) * packed_chunk_bytes / chunk_columns;
  }
};

/// A place in the order of work, which takes `panels` panels at a time through all their chunks.
template <Form form, size_t panels>
struct Cursor {
  const Product<form>* product;
  size_t panel, column;

  bool done() const { return panel >= product->panels; }
  bool is_first() const { return column == product->begin; }
  bool is_last() const { return column + chunk_columns >= product->end; }
  size_t steps() const { return done() ? 0 : std::min(chunk_columns, product->end - column) / form.step_columns(); }

  /// Where panels are lacking, the last one is done again in their place.
  size_t panel_at(size_t p) const { return std::min(panel + p, product->panels - 1); }
  const std::byte* packed(size_t p) const { return product->weights + product->offset(panel_at(p), column); }

  Cursor after(size_t chunks) const {
    Cursor next = *this;
    for (size_t i = 0; i < chunks; ++i) {
      next = next.is_last() ? Cursor{product, next.panel + panels, product->begin}
                            : Cursor{product, next.panel, next.column + chunk_columns};
    }
    return next;
  }
};

/// A prefetcher of one chunk into L2, in even parts. The chunk may lie past the product, where the next one starts.
template <size_t panels>
class Prefetcher {
 public:
  template <Form form>
  Prefetcher(const Cursor<form, panels>& chunk, size_t parts)
      : line_(reinterpret_cast<uintptr_t>(chunk.product->weights) + chunk.product->offset(chunk.panel, chunk.column)),
        end_(line_ + chunk.product->packed_chunk_bytes),
        panel_bytes_(chunk.product->offset(1, 0)),
        part_bytes_(ceil_div(chunk.product->packed_chunk_bytes, parts)) {}

  HWY_INLINE void fetch_part() {
    for (const uintptr_t stop = std::min(end_, line_ + part_bytes_); line_ < stop; line_ += 64) {
      TFX_UNROLL
      for (size_t p = 0; p < panels; ++p) {
        // NOLINTNEXTLINE(performance-no-int-to-ptr)
        __builtin_prefetch(reinterpret_cast<const void*>(line_ + p * panel_bytes_), 0, 2);
      }
    }
  }

 private:
  uintptr_t line_, end_;
  size_t panel_bytes_, part_bytes_;
};

HWY_INLINE Floats broadcast_float(const void* from) {
  float value = 0;
  std::memcpy(&value, from, sizeof value);
  return hn::Set(f32, value);
}

/// Adds one block's integer dot products to `sum`, with the float operations of `IntegerTile` in their order.
/// `factors` are the block's, in a prepared row.
template <size_t minima>
HWY_INLINE Floats add_block(Floats sum, Ints whole, const RowScales<minima>& scales, const std::byte* factors) {
  const std::byte* input_sums = factors + sizeof(float);
  Floats dot = hn::Mul(hn::ConvertTo(f32, whole), scales.d);
  if constexpr (minima == 1) {
    dot = hn::NegMulAdd(hn::ConvertTo(f32, broadcast_word(input_sums)), scales.dmin, dot);
  } else if constexpr (minima > 1) {
    Ints even = hn::Zero(i32), odd = hn::Zero(i32);
    TFX_UNROLL
    for (size_t pair = 0; pair < minima / 2; ++pair) {
      const Shorts sums = hn::BitCast(i16, broadcast_word(input_sums + 4 * pair));
      even = hn::ReorderWidenMulAccumulate(i32, scales.minima[pair], sums, even, odd);
    }
    dot = hn::NegMulAdd(hn::ConvertTo(f32, hn::RearrangeToOddPlusEven(even, odd)), scales.dmin, dot);
  }
  return hn::MulAdd(dot, broadcast_float(factors), sum);
}

}  // namespace tfx::detail::HWY_NAMESPACE::dense
HWY_AFTER_NAMESPACE();
