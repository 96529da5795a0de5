#pragma once

// The three ways to expand a format's weights: to exact bytes, to rounded bytes and to bf16. Each has the `form` and
// the `expand` of a `Product`.

#include "tfx/backend/cpu/simd/dense/chunks.hpp"
#include "tfx/backend/cpu/simd/product.hpp"

HWY_BEFORE_NAMESPACE();
namespace tfx::detail::HWY_NAMESPACE::dense {

/// The block of a panel that has column `column` of the chunk at `packed`.
template <class Block>
HWY_INLINE auto block_at(const std::byte* packed, size_t column) {
  return typename Scheme<Block>::Packed{packed + column / block_weights<Block> * packed_block_bytes<Block> * lanes};
}

/// Reads the levels of a run as signed bytes.
template <class Packed>
HWY_INLINE void read_levels(const Packed& packed, size_t run, RunLevels& levels) {
  const Octets bias = hn::Set(u8, static_cast<uint8_t>(Packed::math.bias));
  if constexpr (DecodesRuns<Packed>) {
    typename Packed::Run decoded;
    packed.decode(run, decoded);
    TFX_UNROLL
    for (size_t quad = 0; quad < PanelLayout::run_quads; ++quad)
      levels[quad] = hn::Sub(decoded.weights(run, quad), bias);
  } else {
    TFX_UNROLL
    for (size_t quad = 0; quad < PanelLayout::run_quads; ++quad)
      levels[quad] = hn::Sub(packed.weights(run, quad), bias);
  }
}

/// Repeats the low half of each word in its high half.
HWY_INLINE Shorts in_both_halves(Ints words) { return hn::DupEven(hn::BitCast(i16, words)); }

/// A 16-bit number for each byte of a vector.
struct WideLevels {
  Sized<Shorts> even, odd;

  /// Computes `level * factor + offset`, which may wrap on the way.
  static HWY_INLINE WideLevels of(Octets levels, Shorts factor, Shorts offset) {
    const Shorts pairs = hn::BitCast(i16, levels);
    return {hn::MulAdd(hn::ShiftRight<8>(hn::ShiftLeft<8>(pairs)), factor, offset),
            hn::MulAdd(hn::ShiftRight<8>(pairs), factor, offset)};
  }
  HWY_INLINE Octets low_bytes() const {
    return hn::OddEven(hn::BitCast(u8, hn::ShiftLeft<8>(odd)), hn::BitCast(u8, even));
  }
  HWY_INLINE Octets high_bytes() const {
    return hn::OddEven(hn::BitCast(u8, odd), hn::BitCast(u8, hn::ShiftRight<8>(even)));
  }
};

template <class Block>
constexpr IntegerLevels bounds_of() {
  if constexpr (CodedBlock<Block>) {
    return {Block::coding.group, Block::coding.lowest(), Block::coding.highest(), Block::coding.scale_limit};
  } else {
    return Block::levels;
  }
}

/// A format in which a level times its group's scale is an integer of 16 bits, and whose blocks tile a chunk.
template <class Block>
concept HasExactBytes =
    (CodedBlock<Block> || OwnIntegerBlock<Block>) && chunk_columns % block_weights<Block> == 0 &&
    !bounds_of<Block>().float_scales &&
    std::max(bounds_of<Block>().highest, -bounds_of<Block>().lowest) * bounds_of<Block>().scale_limit <= INT16_MAX;

/// Each level times its group's scale, in one or two planes of bytes. The sums are exactly those of `IntegerTile`.
template <class Block>
struct ExactBytes {
  static constexpr Arithmetic math = Scheme<Block>::Packed::math;
  static constexpr IntegerLevels bounds = bounds_of<Block>();
  static constexpr bool has_scales = math.scales != GroupScales::none;

  static constexpr Form form = [] {
    const size_t minima = math.minima ? math.groups() : 0;
    if (!has_scales) return Form{WeightType::int8, math.block, minima};
    // With minima, neither levels nor scales are negative. If their products fit a byte, a 16-bit multiplication makes
    // two of them. For Q4_K and Q5_K that holds for each 3-bit half of a scale.
    const bool natural = math.minima && bounds.lowest == 0;
    if (natural && bounds.highest * bounds.scale_limit <= 255) return Form{WeightType::uint8, math.block, minima};
    if (natural && bounds.highest * 7 <= 255 && bounds.scale_limit <= 63) {
      return Form{WeightType::uint8, math.block, minima, 3};
    }
    return Form{WeightType::uint8, math.block, minima, 8, WeightType::int8};
  }();

  static void expand(const std::byte* packed, size_t step, Chunk<form>& chunk) {
    const size_t column = step * form.step_columns();
    const auto block = block_at<Block>(packed, column);
    if (column % math.block == 0) read_scales(block, chunk.scales[column / math.block]);
    constexpr size_t step_runs = form.step_columns() / PanelLayout::run;
#pragma GCC unroll 1
    for (size_t i = 0; i < step_runs; ++i) {
      const size_t run = column % math.block / PanelLayout::run + i;
      RunLevels levels;
      read_levels(block, run, levels);
      Sized<Octets>* low = &chunk.weights[0][step][i * PanelLayout::run_quads];
      Sized<Octets>* high = &chunk.weights[form.planes() - 1][step][i * PanelLayout::run_quads];
      Shorts scale = hn::Zero(i16);
      TFX_UNROLL
      for (size_t quad = 0; quad < PanelLayout::run_quads; ++quad) {
        if constexpr (has_scales) {
          if (4 * quad % math.group == 0) {
            scale = in_both_halves(block.scales(run * (PanelLayout::run / math.group) + 4 * quad / math.group));
          }
        }
        write(levels[quad], scale, low[quad], high[quad]);
      }
    }
  }

 private:
  template <class Packed>
  static HWY_INLINE void read_scales(const Packed& block, RowScales<form.minima>& scales) {
    scales.d = block.d();
    if constexpr (form.minima > 0) scales.dmin = block.dmin();
    if constexpr (form.minima > 1) {
      for (size_t pair = 0; pair < form.minima / 2; ++pair) scales.minima[pair] = block.minima(pair);
    }
  }

  static HWY_INLINE void write(Octets levels, Shorts scale, Sized<Octets>& low, Sized<Octets>& high) {
    const Shorts pairs = hn::BitCast(i16, levels);
    if constexpr (form.shift == 8) {
      const WideLevels products = WideLevels::of(levels, scale, hn::Zero(i16));
      low = products.low_bytes();
      high = products.high_bytes();
    } else if constexpr (form.shift == 3) {
      low = hn::BitCast(u8, hn::Mul(pairs, hn::And(scale, hn::Set(i16, 7))));
      high = hn::BitCast(u8, hn::Mul(pairs, hn::ShiftRight<3>(scale)));
    } else {
      low = has_scales ? hn::BitCast(u8, hn::Mul(pairs, scale)) : levels;
    }
  }
};

/// A standard format that would take two planes of `ExactBytes`.
template <class Block>
concept Folds = CodedBlock<Block> && HasExactBytes<Block> && block_weights<Block> == chunk_columns &&
                ExactBytes<Block>::form.planes() == 2;

/// Each weight rounded to a byte, with one step for each row of a block. Bytes of the type `uint8` are 128 too large.
///
/// A weight is off by at most (1/2 + (|level| + 1) / 512) steps, because it is computed with 8 bits after the point.
template <class Block, WeightType type>
struct FoldedBytes {
  static constexpr Coding coding = Block::coding;
  static constexpr Form form{type};

  static void expand(const std::byte* packed, size_t step, Chunk<form>& chunk) {
    const auto block = block_at<Block>(packed, 0);
    if (step == 0) chunk.scales[0].d = hn::Mul(peak(block), hn::Set(f32, 1.0F / 127));
    const Floats inverse = hn::Div(hn::Set(f32, 256), chunk.scales[0].d);
    const Ints half_and_bias = hn::Set(i32, type == WeightType::uint8 ? 128 + 128 * 256 : 128);
    for (size_t i = 0; i < 2; ++i) {
      const size_t run = 2 * step + i;
      RunLevels levels;
      read_levels(block, run, levels);
      Shorts factor = hn::Zero(i16), offset = hn::Zero(i16);
      TFX_UNROLL
      for (size_t quad = 0; quad < PanelLayout::run_quads; ++quad) {
        if (4 * quad % coding.group == 0) {
          const size_t group = run * (PanelLayout::run / coding.group) + 4 * quad / coding.group;
          factor = in_both_halves(hn::NearestInt(hn::Mul(group_step(block, group), inverse)));
          offset = in_both_halves(half_and_bias);
          if constexpr (coding.minima) {
            offset = hn::Sub(offset, in_both_halves(hn::NearestInt(hn::Mul(group_floor(block, group), inverse))));
          }
        }
        chunk.weights[0][step][i * PanelLayout::run_quads + quad] =
            WideLevels::of(levels[quad], factor, offset).high_bytes();
      }
    }
  }

 private:
  using Packed = typename Scheme<Block>::Packed;

  static HWY_INLINE Floats group_step(const Packed& block, size_t group) {
    const Ints scale = hn::ShiftRight<16>(hn::ShiftLeft<16>(block.scales(group)));
    return hn::Mul(hn::ConvertTo(f32, scale), block.d());
  }

  static HWY_INLINE Floats group_floor(const Packed& block, size_t group) {
    const Ints minimum = bits_of(hn::BitCast(i32, block.minima(group / 2)), group % 2 * 16, 0xFFFF);
    return hn::Mul(hn::ConvertTo(f32, minimum), block.dmin());
  }

  /// The largest magnitude that any code could stand for in each row. It is never 0, so that it can divide.
  static HWY_INLINE Floats peak(const Packed& block) {
    constexpr auto lowest = static_cast<float>(coding.lowest()), highest = static_cast<float>(coding.highest());
    Floats most = hn::Set(f32, 1e-30F);
    for (size_t group = 0; group < coding.groups(); ++group) {
      const Floats step = group_step(block, group);
      Floats floor = hn::Zero(f32);
      if constexpr (coding.minima) floor = group_floor(block, group);
      most = hn::Max(most, hn::Max(hn::Abs(hn::MulSub(step, hn::Set(f32, lowest), floor)),
                                   hn::Abs(hn::MulSub(step, hn::Set(f32, highest), floor))));
    }
    return most;
  }
};

/// A standard format whose blocks are single runs, such as Q8_0.
template <class Block>
concept HasShortBlocks = CodedBlock<Block> && block_weights<Block> == PanelLayout::run && Block::coding.groups() == 1;

/// Each weight of a format of floats or of short blocks, rounded to bf16.
template <class Block>
struct BFloats {
  static constexpr Form form{WeightType::bfloat};

  static void expand(const std::byte* packed, size_t step, Chunk<form>& chunk) {
    const size_t column = step * form.step_columns();
    Sized<Octets>* pairs = chunk.weights[0][step];
    if constexpr (FloatBlock<Block>) {
      for (size_t i = 0; i < form.step_vectors(); ++i) {
        pairs[i] = pair(block_at<Block>(packed, column + 2 * i).weights(0),
                        block_at<Block>(packed, column + 2 * i + 1).weights(0));
      }
    } else {
      const auto block = block_at<Block>(packed, column);
      const Floats d = block.d(), floor = Block::coding.minima ? block.dmin() : hn::Zero(f32);
      RunLevels levels;
      read_levels(block, 0, levels);
      for (const Octets quad : levels) {
        *pairs++ = pair(hn::MulSub(level<0>(quad), d, floor), hn::MulSub(level<1>(quad), d, floor));
        *pairs++ = pair(hn::MulSub(level<2>(quad), d, floor), hn::MulSub(level<3>(quad), d, floor));
      }
    }
  }

 private:
  template <int index>
  static HWY_INLINE Floats level(Octets quad) {
    return hn::ConvertTo(f32, hn::ShiftRight<24>(hn::ShiftLeft<24 - 8 * index>(hn::BitCast(i32, quad))));
  }

  /// Rounds to the upper 16 bits, with ties away from zero. The carry must not turn a NaN into a number.
  static HWY_INLINE Ints rounded(Floats value) {
    const Ints bits = hn::BitCast(i32, value);
    if constexpr (std::is_same_v<Block, BF16>) return bits;
    return hn::IfThenElse(hn::RebindMask(i32, hn::IsNaN(value)), bits, hn::Add(bits, hn::Set(i32, 0x8000)));
  }

  static HWY_INLINE Octets pair(Floats first, Floats second) {
    const Ints low = hn::ShiftRight<16>(rounded(first));
    return hn::BitCast(u8, hn::BitwiseIfThenElse(hn::Set(i32, 0xFFFF), low, rounded(second)));
  }
};

}  // namespace tfx::detail::HWY_NAMESPACE::dense
HWY_AFTER_NAMESPACE();
