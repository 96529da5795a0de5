// Products of F32, F16 or BF16 weights with float inputs. A block is one column.

#if defined(TFX_SIMD_FLOAT_TILE) == defined(HWY_TARGET_TOGGLE)
#ifdef TFX_SIMD_FLOAT_TILE
#undef TFX_SIMD_FLOAT_TILE
#else
#define TFX_SIMD_FLOAT_TILE
#endif

#include "tfx/backend/cpu/simd/vectors.hpp"

HWY_BEFORE_NAMESPACE();
namespace tfx::detail::HWY_NAMESPACE {

template <class Block>
struct PackedFloats {
  const std::byte* block;

  HWY_INLINE Floats weights() const { return load_floats<decltype(Block::value)>(block); }
};

struct FloatTile {
  struct Input {
    float value;

    static void prepare(std::span<const float> row, std::byte* input) {
      std::memcpy(input, row.data(), row.size_bytes());
    }
  };

  static constexpr size_t max_tokens = 6;

  struct Expanded {
    Sized<Floats> weight;

    template <class Packed>
    HWY_INLINE void assign(const Packed& packed) {
      weight = packed.weights();
    }
    HWY_INLINE Floats weights() const { return weight; }
  };

  template <size_t tokens, size_t panels, class Source, class Ahead>
  static HWY_INLINE void accumulate(const Source* source, const Input* const* inputs, size_t block,
                                    Sized<Floats> (&sums)[tokens][panels], Ahead& ahead) {
    ahead.template fetch<1>(0);
    Sized<Floats> weights[panels];
    TFX_UNROLL
    for (size_t p = 0; p < panels; ++p) weights[p] = source[p].weights();
    TFX_UNROLL
    for (size_t t = 0; t < tokens; ++t) {
      const Floats x = hn::Set(f32, inputs[t][block].value);
      TFX_UNROLL
      for (size_t p = 0; p < panels; ++p) sums[t][p] = hn::MulAdd(weights[p], x, sums[t][p]);
    }
  }
};

}  // namespace tfx::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
