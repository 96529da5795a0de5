// Products of float inputs with weights that decode to floats.

#if defined(TFX_SIMD_FLOAT_TILE) == defined(HWY_TARGET_TOGGLE)
#ifdef TFX_SIMD_FLOAT_TILE
#undef TFX_SIMD_FLOAT_TILE
#else
#define TFX_SIMD_FLOAT_TILE
#endif

#include "tfx/backend/cpu/simd/format_decoders.hpp"

HWY_BEFORE_NAMESPACE();
namespace tfx::detail::HWY_NAMESPACE {

/// A reader of one block of a packed panel, in F32, F16 or BF16 or through a format's own decoder.
template <class Block>
struct PackedFloats {
  const std::byte* block;

  HWY_INLINE Floats weights([[maybe_unused]] size_t column) const {
    if constexpr (OwnLayoutBlock<Block>) {
      return Decoder<Block>::weights({block}, column);
    } else {
      return load_floats<decltype(Block::value)>(block);
    }
  }
};

/// The inner loop of float products, for blocks of `columns` weights.
template <size_t columns>
struct FloatTile {
  struct Input {
    float values[columns];

    static void prepare(std::span<const float> row, std::byte* input) {
      std::memcpy(input, row.data(), row.size_bytes());
    }
  };

  static constexpr size_t max_tokens = 6;

  /// The panels that a tile of `gemv` has. Each sum waits for its last addition, so it takes eight of them to keep the
  /// multipliers busy.
  static constexpr size_t streams(size_t tokens) { return tokens <= 2 ? 4 : 2; }

  /// A block of a panel, decoded once for many tokens. It reads like `PackedFloats`.
  struct Expanded {
    Sized<Floats> weight[columns];

    template <class Packed>
    HWY_INLINE void assign(const Packed& packed) {
      TFX_UNROLL
      for (size_t column = 0; column < columns; ++column) weight[column] = packed.weights(column);
    }
    HWY_INLINE Floats weights(size_t column) const { return weight[column]; }
  };

  /// Adds one block's dot products to sums[token][panel].
  template <size_t tokens, size_t panels, class Source, class Ahead>
  static HWY_INLINE void accumulate(const Source* source, const Input* const* inputs, size_t block,
                                    Sized<Floats> (&sums)[tokens][panels], Ahead& ahead) {
    ahead.template fetch<1>(0);
    for (size_t column = 0; column < columns; ++column) {
      Sized<Floats> weights[panels];
      TFX_UNROLL
      for (size_t p = 0; p < panels; ++p) weights[p] = source[p].weights(column);
      TFX_UNROLL
      for (size_t t = 0; t < tokens; ++t) {
        const Floats x = hn::Set(f32, inputs[t][block].values[column]);
        TFX_UNROLL
        for (size_t p = 0; p < panels; ++p) sums[t][p] = hn::MulAdd(weights[p], x, sums[t][p]);
      }
    }
  }
};

}  // namespace tfx::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
