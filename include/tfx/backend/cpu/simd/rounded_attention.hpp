// Attention for the fast mode, with both products in 16-bit integers, which x86 multiplies at twice the rate of floats.
//
// Each row of a left side and each column of a right side is scaled to a Euclidean length just under 2^15, and rounded.
// Then no element overflows 16 bits and, by the Cauchy-Schwarz inequality, no sum 32. The error of an element is
// 2^-16 of that length at most, so a product is about as precise as one of F16 operands.

#if defined(TFX_SIMD_ROUNDED_ATTENTION) == defined(HWY_TARGET_TOGGLE)
#ifdef TFX_SIMD_ROUNDED_ATTENTION
#undef TFX_SIMD_ROUNDED_ATTENTION
#else
#define TFX_SIMD_ROUNDED_ATTENTION
#endif

#include "tfx/backend/cpu/simd/attention.hpp"

HWY_BEFORE_NAMESPACE();
namespace tfx::detail::HWY_NAMESPACE {

/// The length that vectors are scaled to. It leaves room for the rounding of their elements.
inline constexpr float rounded_length = 32000;

/// Where sums of squares start, so that they are neither zero nor subnormal.
inline constexpr float least_squares = 1e-36F;

/// Rounds `x` * `factor`, and returns it in the lower 16 bits of each lane.
HWY_INLINE Shorts round_to_shorts(Floats x, Floats factor) {
  constexpr float unit_last_place = 0x1.8p23F;  // The last bit of a float of this size is worth one.
  return hn::BitCast(i16, hn::MulAdd(x, factor, hn::Set(f32, unit_last_place)));
}

/// The left side of a product: rows of 16-bit integers, each with a scale.
class RoundedRows {
 public:
  /// A register tile may read rows past the last, and then drops their sums.
  RoundedRows(size_t count, size_t width, Arena& scratch)
      : stride_(round_up(width, 2 * lanes)),
        values_(scratch.take<int16_t>((count + panel_tile_rows) * stride_).data()),
        scales_(scratch.take<float>(count).data()) {
    std::fill_n(values_ + count * stride_, panel_tile_rows * stride_, int16_t{0});
  }

  /// Takes `rows` as those from `first` on.
  void round(Rows rows, size_t first) const {
    const size_t n = rows.width;
    for (size_t r = 0; r < rows.count; ++r) {
      Floats squares = hn::Set(f32, least_squares);
      for (size_t i = 0; i < n; i += lanes) {
        const Floats x = load_up_to(&rows[r][i], n - i);
        squares = hn::MulAdd(x, x, squares);
      }
      scales_[first + r] = hn::ReduceSum(f32, squares);
    }
    for (size_t r = 0; r < rows.count; r += lanes) {
      const Floats lengths = hn::Sqrt(load_up_to(scales_ + first + r, rows.count - r));
      store_up_to(hn::Mul(lengths, hn::Set(f32, 1 / rounded_length)), scales_ + first + r, rows.count - r);
    }
    for (size_t r = 0; r < rows.count; ++r) {
      const Floats factor = hn::Set(f32, 1 / scales_[first + r]);
      for (size_t i = 0; i < n; i += 2 * lanes) {
        const Floats low = load_up_to(&rows[r][i], n - i);
        const Floats high = i + lanes < n ? load_up_to(&rows[r][i + lanes], n - i - lanes) : hn::Zero(f32);
        hn::Store(hn::ConcatEven(i16, round_to_shorts(high, factor), round_to_shorts(low, factor)), i16,
                  values_ + (first + r) * stride_ + i);
      }
    }
  }

  const int16_t* row(size_t r) const { return values_ + r * stride_; }
  size_t stride() const { return stride_; }
  float scale(size_t r) const { return scales_[r]; }

 private:
  size_t stride_;
  int16_t* values_;
  float* scales_;
};

/// As many columns of a right side as a register tile is wide: 16-bit integers, and a scale for each column.
class RoundedStrip {
 public:
  static constexpr size_t vectors = panel_tile_vectors(panel_tile_rows), width = vectors * lanes;

  RoundedStrip(size_t depth, Arena& scratch)
      : values_(scratch.take<int16_t>(round_up(depth, 2) * width).data()), scales_(scratch.take<float>(width).data()) {}

  /// Takes a panel of floats as the columns from `first` on. It has room for a zero after an odd `depth`.
  void round(float* panel, size_t depth, size_t first) const {
    constexpr size_t row = KvLayout::panel;
    if (depth % 2 != 0) std::fill_n(panel + depth * row, row, 0.0F);
    for (size_t column = 0; column < row; column += lanes) {
      Floats even_squares = hn::Set(f32, least_squares), odd_squares = even_squares;
      for (size_t k = 0; k < depth; k += 2) {
        const Floats even = hn::Load(f32, panel + k * row + column),
                     odd = hn::Load(f32, panel + (k + 1) * row + column);
        even_squares = hn::MulAdd(even, even, even_squares);
        odd_squares = hn::MulAdd(odd, odd, odd_squares);
      }
      const Floats scales = hn::Mul(hn::Sqrt(hn::Add(even_squares, odd_squares)), hn::Set(f32, 1 / rounded_length));
      const Floats factors = hn::Div(hn::Set(f32, 1), scales);
      hn::Store(scales, f32, scales_ + first + column);
      for (size_t k = 0; k < depth; k += 2) {
        const Shorts even = round_to_shorts(hn::Load(f32, panel + k * row + column), factors);
        const Shorts odd = round_to_shorts(hn::Load(f32, panel + (k + 1) * row + column), factors);
        hn::Store(hn::InterleaveEven(i16, even, odd), i16, values_ + k * width + 2 * (first + column));
      }
    }
  }

  /// Writes or adds to `c` the product of the rows of `a` from `first_row` on with this strip, over k in [begin, end).
  /// `begin` is even.
  template <bool accumulates>
  HWY_NOINLINE void multiply(RoundedRows a, size_t first_row, size_t begin, size_t end, Rows c,
                             Lookahead& lookahead) const {
    constexpr size_t rows = panel_tile_rows;
    const size_t stride = a.stride(), step = 2 * vectors * lookahead.pace;
    const std::byte* wanted = lookahead.next;
    const float* scales = scales_;
    for (size_t row = 0; row < c.count; row += rows) {
      const int16_t* left = a.row(first_row + row);
      Sized<Ints> sums[rows][vectors];
      TFX_UNROLL
      for (size_t r = 0; r < rows; ++r) {
        TFX_UNROLL
        for (size_t v = 0; v < vectors; ++v) sums[r][v] = hn::Zero(i32);
      }
      size_t k = begin;
      do {
        prefetch_far<1>(std::exchange(wanted, wanted + step));
        Sized<Shorts> right[vectors];
        TFX_UNROLL
        for (size_t v = 0; v < vectors; ++v) right[v] = hn::Load(i16, values_ + k * width + 2 * v * lanes);
        TFX_UNROLL
        for (size_t r = 0; r < rows; ++r) {
          const Shorts pair = hn::BitCast(i16, broadcast_word(left + r * stride + k));
          TFX_UNROLL
          for (size_t v = 0; v < vectors; ++v) sums[r][v] = add_pairs(sums[r][v], pair, right[v]);
        }
      } while ((k += 2) < end);

      TFX_UNROLL
      for (size_t r = 0; r < rows; ++r) {
        TFX_UNROLL
        for (size_t v = 0; v < vectors; ++v) pin(sums[r][v]);
      }
      float* out = c[row].data();
      TFX_UNROLL
      for (size_t r = 0; r < rows; ++r, out += c.stride) {
        if (row + r >= c.count) break;
        const Floats scale = hn::Set(f32, a.scale(first_row + row + r));
        TFX_UNROLL
        for (size_t v = 0; v < vectors; ++v) {
          if (v * lanes >= c.width) break;
          const Floats sum = hn::Mul(hn::ConvertTo(f32, sums[r][v]), hn::Load(f32, scales + v * lanes));
          hn::StoreU(accumulates ? hn::MulAdd(sum, scale, hn::LoadU(f32, out + v * lanes)) : hn::Mul(sum, scale), f32,
                     out + v * lanes);
        }
      }
    }
    lookahead.next = wanted;
  }

 private:
  static HWY_INLINE Ints add_pairs(Ints sum, Shorts a, Shorts b) {
    Ints second = hn::Zero(i32);  // x86 leaves it alone.
    sum = hn::ReorderWidenMulAccumulate(i32, a, b, sum, second);
    sum = hn::RearrangeToOddPlusEven(sum, second);
    pin(sum);
    return sum;
  }

  int16_t* values_;  // [k / 2][column][k % 2]
  float* scales_;
};

/// The two products of attention in 16-bit integers, with either kind of cache.
class RoundedProducts {
 public:
  RoundedProducts(const AttentionTask& task, Arena& scratch)
      : quantized_(task.shape->quantized),
        key_size_(task.queries.width),
        room_(std::max(round_up(key_size_, panel), KvLayout::tile)),
        floats_(scratch.take<float>(room_ * panel).data()),
        queries_(task.queries.count, key_size_, scratch),
        weights_(task.queries.count, KvLayout::tile, scratch),
        strip_(room_, scratch) {
    queries_.round(task.queries, 0);
  }

  void score(CachedTile tile, const VisiblePart& part, Rows scores, Lookahead& lookahead) const {
    for (size_t first = part.first_column(), end = first + part.columns(); first < end; first += RoundedStrip::width) {
      const Rows out = scores.columns(first, std::min(RoundedStrip::width, end - first));
      for (size_t column = 0; column < out.width; column += panel) {
        quantized_ ? convert_keys<int8_t>(tile, first + column) : convert_keys<Half>(tile, first + column);
        strip_.round(floats_, key_size_, column);
      }
      strip_.multiply<false>(queries_, part.first_row, 0, key_size_, out, lookahead);
    }
  }

  /// All the values that the tile holds set their scales, so that the grouping of the queries changes nothing.
  void sum(CachedTile tile, const VisiblePart& part, Rows weights, Rows sums, Lookahead& lookahead) const {
    weights_.round(weights, part.first_row);
    for (size_t first = 0; first < sums.width; first += RoundedStrip::width) {
      const Rows out = sums.columns(first, std::min(RoundedStrip::width, sums.width - first));
      for (size_t column = 0; column < out.width; column += panel) {
        quantized_ ? convert_values<int8_t>(tile, first + column) : convert_values<Half>(tile, first + column);
        strip_.round(floats_, tile.filled, column);
      }
      strip_.multiply<true>(weights_, part.first_row, part.first_key / 2 * 2, part.first_key + part.keys, out,
                            lookahead);
    }
  }

 private:
  static constexpr size_t panel = KvLayout::panel;

  /// Writes the keys of a panel of positions to `floats_`.
  template <class Stored>
  void convert_keys(CachedTile tile, size_t position) const {
    if (tile.latent()) {
      convert_panels(tile.latent_keys<Stored>().from(0, position), key_size_, panel, floats_, room_);
    } else {
      convert_panels(tile.keys<Stored>().from(0, position), key_size_, panel, floats_, room_);
    }
    for (size_t first = 0; std::is_same_v<Stored, int8_t> && first < key_size_; first += KvLayout::block) {
      for (size_t i = 0; i < panel; i += lanes) {
        const Floats scales = tile.key_scales(position + i, first);
        for (size_t k = first; k < std::min(key_size_, first + KvLayout::block); ++k) scale_at(k * panel + i, scales);
      }
    }
  }

  /// Writes a panel of the values' dimensions to `floats_`.
  template <class Stored>
  void convert_values(CachedTile tile, size_t dimension) const {
    convert_panels(tile.values<Stored>().from(0, dimension), tile.filled, panel, floats_, room_);
    if constexpr (std::is_same_v<Stored, int8_t>) {
      alignas(64) float scales[KvLayout::tile];
      for (size_t k = 0; k < KvLayout::tile; k += lanes) hn::Store(tile.value_scales(k, dimension), f32, scales + k);
      for (size_t i = 0; i < tile.filled * panel; i += lanes) scale_at(i, hn::Set(f32, scales[i / panel]));
    }
  }

  HWY_INLINE void scale_at(size_t i, Floats scales) const {
    hn::Store(hn::Mul(hn::Load(f32, floats_ + i), scales), f32, floats_ + i);
  }

  bool quantized_;
  size_t key_size_;
  size_t room_;    // the k that `floats_` and `strip_` have room for
  float* floats_;  // one panel of keys or values
  RoundedRows queries_, weights_;
  RoundedStrip strip_;
};

/// Few queries do not repay the rounding of a tile. All heads of a group count, however the threads share them.
inline void attend_rounded(const AttentionTask& task, Arena& scratch) {
  constexpr size_t few_queries = 24;
  const size_t queries = task.queries.count / task.heads * (task.shape->heads / task.shape->kv_heads);
  if (task.segment->rows < least_fast_tokens || queries <= few_queries) return attend(task, scratch);
  attend_with<RoundedProducts>(task, scratch);
}

/// The table `exact`, with attention in 16-bit integers.
template <const Kernels& (*exact)()>
const Kernels& with_rounded_attention() {
  static const Kernels table = [] {
    Kernels changed = exact();
    changed.attend = attend_rounded;
    changed.attention_block = 192;
    return changed;
  }();
  return table;
}

}  // namespace tfx::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
