// Products of many tokens with `smmla`, of Arm's i8mm extension, which does the work of two `sdot`.

#if defined(TFX_SIMD_I8MM_TILE) == defined(HWY_TARGET_TOGGLE)
#ifdef TFX_SIMD_I8MM_TILE
#undef TFX_SIMD_I8MM_TILE
#else
#define TFX_SIMD_I8MM_TILE
#endif

#include "tfx/backend/cpu/simd/integer_tile.hpp"

HWY_BEFORE_NAMESPACE();
namespace tfx::detail::HWY_NAMESPACE {

/// The inner loop of `IntegerTile`, on squares of two tokens by two rows. A square's lanes are [token][row], and the
/// four rows of a panel make two squares: its halves. The integer sums are exact, so the results are those of `sdot`.
template <Arithmetic math>
struct I8mmTile : IntegerTile<math, SignedDot> {
  using Base = IntegerTile<math, SignedDot>;
  using Base::groups;
  using typename Base::Input;
  using typename Base::Scaled;

  /// A block of a panel, in which `weight[run][2 * octet + half]` has eight columns of each of two rows.
  struct Expanded : Base::Expanded {
    struct HalfScales {
      Scaled scale[Base::has_scales ? groups : 1];

      HWY_INLINE Scaled scales(size_t group) const { return scale[group]; }
    };
    HalfScales halves[2];

    template <class Packed>
    HWY_INLINE void assign(const Packed& packed) {
      Base::Expanded::assign(packed);
      for (auto& quads : this->weight) {
        for (size_t quad = 0; quad < Base::run_quads; quad += 2) {
          const Ints first = hn::BitCast(i32, quads[quad]), second = hn::BitCast(i32, quads[quad + 1]);
          quads[quad] = hn::BitCast(u8, hn::InterleaveLower(i32, first, second));
          quads[quad + 1] = hn::BitCast(u8, hn::InterleaveUpper(i32, first, second));
        }
      }
      for (size_t g = 0; Base::has_scales && g < groups; ++g) {
        for (size_t half = 0; half < 2; ++half) halves[half].scale[g] = join(half, this->scale[g], this->scale[g]);
      }
    }
  };

  template <size_t tokens, size_t panels, class Ahead>
  static HWY_INLINE void accumulate(const Expanded* source, const Input* const* inputs, size_t block,
                                    Floats (&sums)[tokens][panels], Ahead& ahead) {
    static_assert(tokens % 2 == 0);
    Scaled squares[tokens / 2][2 * panels];
    TFX_UNROLL
    for (size_t i = 0; i < tokens * panels; ++i) {
      squares[i / (2 * panels)][i % (2 * panels)] = hn::Zero(hn::DFromV<Scaled>());
    }
    for (size_t group = 0; group < groups; ++group) {
      ahead.template fetch<groups>(group);
      add_group(source, inputs, block, group, squares);
    }

    Scaled whole[tokens][panels];
    TFX_UNROLL
    for (size_t i = 0; i < tokens * panels; ++i) {
      const size_t t = i / panels, p = i % panels;
      whole[t][p] = join(t % 2, squares[t / 2][2 * p], squares[t / 2][2 * p + 1]);
    }
    Base::add_block(source, inputs, block, whole, sums);
  }

 private:
  /// Returns the lower or the upper half of `first`, followed by the same half of `second`.
  template <class V>
  static HWY_INLINE V join(size_t half, V first, V second) {
    const hn::DFromV<V> tag;
    return half == 0 ? hn::ConcatLowerLower(tag, second, first) : hn::ConcatUpperUpper(tag, second, first);
  }

  template <size_t pairs, size_t halves>
  static HWY_INLINE void add_group(const Expanded* source, const Input* const* inputs, size_t block, size_t group,
                                   Scaled (&squares)[pairs][halves]) {
    TFX_UNROLL
    for (size_t pair = 0; pair < pairs; ++pair) {
      const Input &first = inputs[2 * pair][block], &second = inputs[2 * pair + 1][block];
      Ints start = hn::Zero(i32), partial[halves];
      if constexpr (math.bias != 0) {
        start = join(0, broadcast_word(&first.sums[group]), broadcast_word(&second.sums[group]));
      }
      TFX_UNROLL
      for (Ints& sum : partial) sum = start;

      TFX_UNROLL
      for (size_t octet = 0; octet < math.group / 8; ++octet) {
        const size_t column = group * math.group + octet / 2 * 16;
        const auto x = join(octet % 2, hn::LoadU(i8, &first.levels[column]), hn::LoadU(i8, &second.levels[column]));
        const size_t run = column / PanelLayout::run, quad = column % PanelLayout::run / 4 + octet % 2 * 2;
        TFX_UNROLL
        for (size_t h = 0; h < halves; ++h) {
          const Octets weights = source[h / 2].weights(run, quad + h % 2);
          asm(TFX_ARM_INSTRUCTION("0x4E80A400") : "+w"(partial[h].raw) : "w"(x.raw), "w"(weights.raw));
        }
      }
      TFX_UNROLL
      for (size_t h = 0; h < halves; ++h) {
        squares[pair][h] = Base::add_group(squares[pair][h], partial[h], source[h / 2].halves[h % 2], group);
      }
    }
  }
};

/// Replaces an integer tile by its form for i8mm, and leaves any other as it is.
template <class Tile>
struct WithI8mm : std::type_identity<Tile> {};
template <Arithmetic math>
struct WithI8mm<IntegerTile<math, SignedDot>> : std::type_identity<I8mmTile<math>> {};

}  // namespace tfx::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
