// Products of rows of floats with the keys or the values in one tile of a `KvCache`. Every output is one chain of
// multiply-adds in the order of k, so it does not depend on how many rows there are or on how they are tiled.

#if defined(TFX_SIMD_PANEL_PRODUCT) == defined(HWY_TARGET_TOGGLE)
#ifdef TFX_SIMD_PANEL_PRODUCT
#undef TFX_SIMD_PANEL_PRODUCT
#else
#define TFX_SIMD_PANEL_PRODUCT
#endif

#include "tfx/backend/cpu/simd/vectors.hpp"

HWY_BEFORE_NAMESPACE();
namespace tfx::detail::HWY_NAMESPACE {

/// A matrix in the layout of a cache, [column / 16][k][column % 16]. For keys, k is a dimension and a column is a
/// position; for values it is the other way round. `Stored` is `Half`, a level of Q8_0 or `float`.
template <class Stored>
struct CachePanels {
  static constexpr size_t width = KvLayout::panel;

  const Stored* data;
  size_t depth;  ///< the k that a panel has room for

  HWY_INLINE const Stored* at(size_t k, size_t column) const {
    return data + (column / width * depth + k) * width + column % width;
  }
  /// The part from `k` and `column` on. The column starts a panel.
  CachePanels from(size_t k, size_t column) const { return {at(k, column), depth}; }

  static HWY_INLINE Floats load(const Stored* first) {
    if constexpr (std::is_same_v<Stored, int8_t>) {
      return hn::ConvertTo(f32, load_widened<Stored>(i32, first));
    } else {
      return load_floats<Stored>(first);
    }
  }
};

/// The transpose of some panels, which is how a latent cache holds its keys.
template <class Stored>
struct TransposedPanels {
  CachePanels<Stored> panels;

  TransposedPanels from(size_t k, size_t column) const { return {panels.from(/*k=*/column, /*column=*/k)}; }
};

/// A cursor that products move through the memory that will be needed next, so that it arrives while they compute.
struct Lookahead {
  const std::byte* next;
  size_t pace;  ///< bytes for each vector of the right side that a register tile reads
};

/// c = a·b, in which `c` is whole panels wide.
struct PanelProduct {
  Rows a, c;
  bool accumulates = false;              ///< The sums start from `c`.
  const float* column_scales = nullptr;  ///< If there are any, c += column_scales * (a·b).
};

/// The most rows of a register tile.
inline constexpr size_t panel_tile_rows = small_tiles ? 2 : 6;

/// The most vectors in each row of a register tile. Eight sums hide the latency of a multiply-add.
constexpr size_t panel_tile_vectors(size_t rows) { return rows <= 2 || HWY_REGISTERS >= 32 ? 4 : 2; }

template <size_t rows, size_t vectors, class Stored>
HWY_NOINLINE void panel_tile(const PanelProduct& product, size_t row, size_t column, CachePanels<Stored> b,
                             Lookahead& lookahead) {
  const float* a = product.a[row].data();
  float* c = &product.c[row][column];
  const size_t a_stride = product.a.stride, c_stride = product.c.stride, depth = product.a.width;
  Sized<Floats> sums[rows][vectors];
  TFX_UNROLL
  for (size_t r = 0; r < rows; ++r) {
    TFX_UNROLL
    for (size_t v = 0; v < vectors; ++v) {
      sums[r][v] = product.accumulates ? hn::LoadU(f32, c + r * c_stride + v * lanes) : hn::Zero(f32);
    }
  }

  b = b.from(0, column);
  const size_t step = vectors * lookahead.pace;
  const std::byte* wanted = std::exchange(lookahead.next, lookahead.next + depth * step);
  for (size_t k = 0; k < depth; ++k, wanted += step) {
    prefetch_far<std::is_same_v<Stored, float> ? 1 : vectors * lanes * sizeof(Stored)>(wanted);
    Sized<Floats> right[vectors];
    TFX_UNROLL
    for (size_t v = 0; v < vectors; ++v) right[v] = b.load(b.at(k, v * lanes));
    TFX_UNROLL
    for (size_t r = 0; r < rows; ++r) {
      const Floats left = hn::Set(f32, a[r * a_stride + k]);
      TFX_UNROLL
      for (size_t v = 0; v < vectors; ++v) sums[r][v] = hn::MulAdd(left, right[v], sums[r][v]);
    }
  }

  const float* scales = product.column_scales;
  TFX_UNROLL
  for (size_t r = 0; r < rows; ++r, c += c_stride) {
    TFX_UNROLL
    for (size_t v = 0; v < vectors; ++v) {
      Floats sum = sums[r][v];
      if (scales != nullptr)
        sum = hn::MulAdd(sum, hn::LoadU(f32, scales + column + v * lanes), hn::LoadU(f32, c + v * lanes));
      hn::StoreU(sum, f32, c + v * lanes);
    }
  }
}

/// Covers some rows from `column` on, with ever narrower register tiles.
template <size_t rows, class Stored, size_t vectors = panel_tile_vectors(rows)>
void panel_rows(const PanelProduct& product, size_t row, size_t column, CachePanels<Stored> b, Lookahead& lookahead) {
  for (; column + vectors * lanes <= product.c.width; column += vectors * lanes) {
    panel_tile<rows, vectors>(product, row, column, b, lookahead);
  }
  if constexpr (vectors * lanes > KvLayout::panel) {
    panel_rows<rows, Stored, vectors / 2>(product, row, column, b, lookahead);
  }
}

/// Multiplies with register tiles that convert `b` themselves. The last two share their rows evenly.
template <class Stored>
HWY_INLINE void multiply_directly(const PanelProduct& product, CachePanels<Stored> b, Lookahead& lookahead) {
  constexpr size_t most = panel_tile_rows;
  static constexpr auto by_rows = []<size_t... i>(std::index_sequence<i...>) {
    return std::array{panel_rows<i + 1, Stored>...};
  }(std::make_index_sequence<most>{});
  for (size_t row = 0, rows = 0; row < product.a.count; row += rows) {
    const size_t left = product.a.count - row;
    rows = left <= most ? left : std::min(most, ceil_div(left, 2));
    by_rows[rows - 1](product, row, 0, b, lookahead);
  }
}

/// Transposes a square of floats.
HWY_INLINE void transpose_square(Sized<Floats> (&x)[lanes]) {
  TFX_UNROLL
  for (size_t i = 0; i < lanes; i += 4) {  // Two perfect shuffles transpose each 4 x 4.
    const Floats a = x[i], b = x[i + 1], c = x[i + 2], d = x[i + 3];
    const Floats even_low = hn::InterleaveLower(f32, a, c), even_high = hn::InterleaveUpper(f32, a, c);
    const Floats odd_low = hn::InterleaveLower(f32, b, d), odd_high = hn::InterleaveUpper(f32, b, d);
    x[i] = hn::InterleaveLower(f32, even_low, odd_low);
    x[i + 1] = hn::InterleaveUpper(f32, even_low, odd_low);
    x[i + 2] = hn::InterleaveLower(f32, even_high, odd_high);
    x[i + 3] = hn::InterleaveUpper(f32, even_high, odd_high);
  }
  TFX_UNROLL
  for (size_t distance = 4; distance < lanes; distance *= 2) {  // Then those change places.
    TFX_UNROLL
    for (size_t pair = 0; pair < lanes / 2; ++pair) {
      const size_t i = pair / distance * 2 * distance + pair % distance;
      const Floats first = x[i], second = x[i + distance];
      const bool halves = 2 * distance == lanes;
      x[i] = halves ? hn::ConcatLowerLower(f32, second, first) : hn::InterleaveEvenBlocks(f32, first, second);
      x[i + distance] = halves ? hn::ConcatUpperUpper(f32, second, first) : hn::InterleaveOddBlocks(f32, first, second);
    }
  }
}

/// Writes `depth` x `width` of `b` as panels of floats that have room for `room` k.
template <class Stored>
void convert_panels(CachePanels<Stored> b, size_t depth, size_t width, float* out, size_t room) {
  constexpr size_t panel = KvLayout::panel;
  for (size_t column = 0; column < width; column += panel, out += room * panel) {
    const Stored* from = b.at(0, column);
#pragma GCC unroll 4
    for (size_t i = 0; i < depth * panel; i += lanes) hn::Store(b.load(from + i), f32, out + i);
  }
}

/// It rounds the depth up to whole vectors, which a cache has room for.
template <class Stored>
void convert_panels(TransposedPanels<Stored> b, size_t depth, size_t width, float* out, size_t room) {
  constexpr size_t panel = KvLayout::panel;
  for (size_t k = 0; k < depth; k += lanes) {
    for (size_t column = 0; column < width; column += lanes) {
      const Stored* from = b.panels.at(/*k=*/column, /*column=*/k);
      float* to = out + (column / panel * room + k) * panel + column % panel;
      Sized<Floats> square[lanes];
      TFX_UNROLL
      for (size_t i = 0; i < lanes; ++i) square[i] = b.panels.load(from + i * panel);
      transpose_square(square);
      TFX_UNROLL
      for (size_t i = 0; i < lanes; ++i) hn::Store(square[i], f32, to + i * panel);
    }
  }
}

/// Converts `b` a block at a time, which stays in L1 while all rows pass over it. Scaled products are one block deep.
template <class Right>
HWY_NOINLINE void multiply_converted(const PanelProduct& product, Right b, Lookahead& lookahead) {
  constexpr size_t capacity = 4096, tile_width = panel_tile_vectors(panel_tile_rows) * lanes;
  alignas(64) float block[capacity];
  const size_t depth =
      std::clamp(std::bit_ceil(product.a.width), KvLayout::panel, capacity / std::max(tile_width, KvLayout::panel));
  const size_t width = capacity / depth;
  for (size_t k = 0; k < product.a.width; k += depth) {
    for (size_t column = 0; column < product.c.width; column += width) {
      const PanelProduct part{product.a.columns(k, std::min(depth, product.a.width - k)),
                              product.c.columns(column, std::min(width, product.c.width - column)),
                              product.accumulates || k > 0,
                              product.column_scales != nullptr ? product.column_scales + column : nullptr};
      convert_panels(b.from(k, column), part.a.width, part.c.width, block, depth);
      multiply_directly(part, CachePanels<float>{block, depth}, lookahead);
    }
  }
}

/// Computes `product` with `b` as its right side, and moves `lookahead` on.
template <class Stored>
HWY_INLINE void multiply_by_cache(const PanelProduct& product, CachePanels<Stored> b, Lookahead& lookahead) {
  constexpr size_t few_rows = 16;  // They do not repay the stores of a converted block.
  // Zen widens F16 on pipes that the products leave idle. With AVX2, converting it only once measured 5% slower.
  constexpr bool converts_freely = HWY_TARGET == HWY_AVX2 && std::is_same_v<Stored, Half>;
  if (!converts_freely && product.a.count > few_rows) return multiply_converted(product, b, lookahead);
  multiply_directly(product, b, lookahead);
}

template <class Stored>
HWY_INLINE void multiply_by_cache(const PanelProduct& product, TransposedPanels<Stored> b, Lookahead& lookahead) {
  multiply_converted(product, b, lookahead);
}

/// The pace at which `rows` rows fetch `bytes` bytes while they multiply `elements` elements of panels.
inline size_t lookahead_pace(size_t rows, size_t elements, size_t bytes) {
  return ceil_div(bytes * lanes, ceil_div(rows, panel_tile_rows) * elements);
}

}  // namespace tfx::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
