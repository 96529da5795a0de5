// Products of quantised weights with inputs rounded to 8 bits.

#if defined(TFX_SIMD_INTEGER_TILE) == defined(HWY_TARGET_TOGGLE)
#ifdef TFX_SIMD_INTEGER_TILE
#undef TFX_SIMD_INTEGER_TILE
#else
#define TFX_SIMD_INTEGER_TILE
#endif

#include "tfx/backend/cpu/panel_layout.hpp"
#include "tfx/backend/cpu/simd/dots.hpp"
#include "tfx/backend/cpu/simd/format_decoders.hpp"

HWY_BEFORE_NAMESPACE();
namespace tfx::detail::HWY_NAMESPACE {

enum class GroupScales : uint8_t { none, integers, floats };

/// The arithmetic of a format once its levels are bytes. Formats that agree on it share their inputs and GEMM tiles.
struct Arithmetic {
  size_t block, group;
  bool minima;
  bool is_signed;  ///< the bytes are the levels themselves
  int bias;        ///< otherwise they are level + bias
  size_t chain;    ///< quads in a partial sum
  GroupScales scales;

  constexpr size_t groups() const { return block / group; }
};

template <class Dot = BaseDot>
constexpr Arithmetic arithmetic_of(size_t block, const IntegerLevels& levels, bool minima = false) {
  // A partial sum starts at -bias * (the sum of its inputs) and may wrap on the way, so only the levels bound it.
  const size_t chain = std::min(levels.group / 4, Dot::chain(std::max(levels.highest, -levels.lowest)));
  // Inputs carry one such starting value for each chain, and are rounded a vector at a time.
  const bool bias_fits = levels.bias == 0 || 4 * chain >= lanes;
  const bool is_signed = !bias_fits || (levels.highest + levels.bias > 127 && !Dot::takes_unsigned_bytes);
  const GroupScales scales = levels.float_scales      ? GroupScales::floats
                             : levels.scale_limit > 1 ? GroupScales::integers
                                                      : GroupScales::none;
  return {block, levels.group, minima, is_signed, is_signed ? 0 : levels.bias, chain, scales};
}

template <class Dot = BaseDot>
constexpr Arithmetic arithmetic_of(const Coding& coding) {
  return arithmetic_of<Dot>(coding.block, {coding.group, coding.lowest(), coding.highest(), coding.scale_limit},
                            coding.minima);
}

/// One block of one token's inputs.
template <size_t block, size_t group, int bias, bool minima, class Dot = BaseDot>
struct InputBlock {
  static_assert(bias == 0 || !minima);
  static constexpr size_t groups = block / group;

  int8_t levels[block];
  /// With a bias, where each group's partial sum starts. With minima, the sum of each group's levels.
  std::conditional_t<bias != 0 || groups == 1, int32_t, int16_t> sums[groups];
  float scale;

  static void prepare(std::span<const float> row, std::byte* input) {
    auto* out = reinterpret_cast<InputBlock*>(input);
    for (size_t i = 0; i < row.size(); i += block) (out++)->round(&row[i]);
  }

  HWY_INLINE void round(const float* x) {
    Floats peaks = hn::Zero(f32);
    for (size_t i = 0; i < block; i += lanes) peaks = hn::Max(peaks, hn::Abs(hn::LoadU(f32, x + i)));
    const float peak = hn::ReduceMax(f32, peaks);
    scale = peak / 127;
    const Floats inverse = hn::Set(f32, peak > 1e-30F ? 127 / peak : 0);

    const hn::Rebind<int8_t, decltype(i32)> narrow;
    for (size_t g = 0; g < groups; ++g) {
      Ints total = hn::Zero(i32);
      TFX_UNROLL
      for (size_t i = 0; i < group; i += lanes) {
        const Ints rounded = hn::NearestInt(hn::Mul(hn::LoadU(f32, x + g * group + i), inverse));
        hn::StoreU(hn::DemoteTo(narrow, rounded), narrow, levels + g * group + i);
        total = hn::Add(total, bias != 0 ? Dot::place(rounded) : rounded);
      }
      if constexpr (bias != 0) sums[g] = Dot::partial_word(hn::ReduceSum(i32, total), -bias);
      if constexpr (minima) sums[g] = static_cast<int16_t>(hn::ReduceSum(i32, total));
    }
  }
};

/// A reader of one block of a packed panel, as `PanelLayout` describes it.
template <class Block, class Dot = BaseDot>
struct PackedCodes {
  static constexpr Coding coding = Block::coding;
  static constexpr PanelLayout layout{coding};
  static constexpr Arithmetic math = arithmetic_of<Dot>(coding);

  const std::byte* block;

  HWY_INLINE Octets weights(size_t run, size_t quad) const {
    const std::byte* low = at(layout.codes + run * layout.run_bytes);
    Octets codes = field<layout.low_bits, 0>(low, quad);
    if constexpr (layout.high_bits > 0) {
      codes = hn::Or(codes, field<layout.high_bits, layout.low_bits>(low + layout.low_bits * 4 * lanes, quad));
    }
    if constexpr (coding.has_codebook()) return hn::TableLookupBytes(hn::LoadDup128(u8, codebook.data()), codes);
    return math.is_signed ? hn::Xor(codes, hn::Set(u8, 0x80)) : codes;
  }
  HWY_INLINE Ints scales(size_t group) const {
    return Dot::spread(layout.nibble_scales ? bits_of(scale_bytes(group), 0, 15) : scale_bytes(group));
  }
  HWY_INLINE Shorts minima(size_t pair) const {
    if constexpr (!layout.nibble_scales) return load_widened<uint8_t>(i16, at(layout.minima + 2 * pair));
    const Ints first = bits_of(scale_bytes(2 * pair), 4, 15), second = bits_of(scale_bytes(2 * pair + 1), 4, 15);
    return hn::BitCast(i16, hn::Or(first, hn::ShiftLeft<16>(second)));
  }
  HWY_INLINE Floats d() const { return load_floats<decltype(Codes<coding>::d)>(at(layout.d)); }
  HWY_INLINE Floats dmin() const { return load_floats<Half>(at(layout.dmin)); }

 private:
  alignas(16) static constexpr Bytes<16> codebook = [] {
    Bytes<16> bytes{};
    for (size_t code = 0; code < 16; ++code) bytes[code] = static_cast<uint8_t>(coding.level(code) + math.bias);
    return bytes;
  }();

  HWY_INLINE const std::byte* at(size_t offset) const { return block + offset * lanes; }
  HWY_INLINE Ints scale_bytes(size_t group) const { return load_widened<int8_t>(i32, at(PanelLayout::scales + group)); }

  /// A quad's `width` bits of a plane, moved to bit `to`. The mask hides what 16-bit shifts carry between bytes.
  template <size_t width, size_t to>
  static HWY_INLINE Octets field(const std::byte* plane, size_t quad) {
    constexpr size_t per_byte = 8 / width;
    const Octets bytes = hn::LoadU(u8, reinterpret_cast<const uint8_t*>(plane) + quad / per_byte * 4 * lanes);
    if constexpr (width == 8) return bytes;
    const int down = static_cast<int>(quad % per_byte * width) - static_cast<int>(to);
    auto moved = hn::BitCast(u16, bytes);
    if (down > 0) moved = hn::ShiftRightSame(moved, down);
    if (down < 0) moved = hn::ShiftLeftSame(moved, -down);
    return hn::And(hn::BitCast(u8, moved), hn::Set(u8, static_cast<uint8_t>(((1U << width) - 1) << to)));
  }
};

/// A reader of one block of a packed panel, through a format's own decoder.
template <class Block, class Dot = BaseDot>
struct PackedLevels {
  static constexpr IntegerLevels bounds = Block::levels;
  static_assert(Block::weights % PanelLayout::run == 0 && (bounds.group == 16 || bounds.group == 32),
                "an integer format needs blocks of whole runs of 32, and groups of 16 or 32");
  static_assert(bounds.lowest >= -127 && bounds.highest <= 127 && bounds.scale_limit <= INT16_MAX &&
                    int64_t{127} * std::max(bounds.highest, -bounds.lowest) * bounds.scale_limit * Block::weights <=
                        INT32_MAX,
                "an integer format's levels must fit 8 bits, its scales 16 and a block's dot product 32");
  static_assert(bounds.lowest + bounds.bias >= 0 && bounds.highest + bounds.bias <= 255,
                "an integer format's bias must make its levels unsigned bytes");
  static constexpr Arithmetic math = arithmetic_of<Dot>(Block::weights, bounds);

  const std::byte* block;

  /// One run of 32 columns, decoded at once so that its quads can share the work. It reads like `PackedCodes`.
  struct Run {
    RunLevels quads;
    const std::byte* block;

    HWY_INLINE Octets weights(size_t /*run*/, size_t quad) const { return quads[quad]; }
    HWY_INLINE auto scales(size_t group) const { return PackedLevels{block}.scales(group); }
  };

  HWY_INLINE void decode(size_t run, Run& decoded) const {
    decoded.block = block;
    Decoder<Block>::template levels<math.bias>({block}, run, decoded.quads);
  }
  HWY_INLINE auto scales(size_t group) const {
    if constexpr (bounds.float_scales) {
      return Decoder<Block>::scales({block}, group);
    } else {
      return Dot::spread(Decoder<Block>::scales({block}, group));
    }
  }
  HWY_INLINE Floats d() const { return Decoder<Block>::d({block}); }
};

template <class Source>
concept DecodesRuns = requires { typename Source::Run; };

/// The inner loop of integer products.
template <Arithmetic math, class Dot = BaseDot>
struct IntegerTile {
  using Input = InputBlock<math.block, math.bias != 0 ? 4 * math.chain : math.group, math.bias, math.minima, Dot>;
  static constexpr size_t max_tokens = small_tiles ? 2 : 4;
  static constexpr size_t groups = math.groups();
  static constexpr size_t runs = math.block / PanelLayout::run;
  static constexpr size_t run_quads = PanelLayout::run_quads;
  static constexpr bool has_scales = math.scales != GroupScales::none;

  /// The panels that a tile of `gemv` has.
  static constexpr size_t streams(size_t tokens) { return tokens == 1 ? 4 : 1; }

  /// The type of a group's scale, and so of a block's sum.
  using Scaled = std::conditional_t<math.scales == GroupScales::floats, Floats, Ints>;

  /// A block of a panel, decoded once for many tokens. It reads like `PackedCodes`.
  struct Expanded {
    Sized<Octets> weight[runs][run_quads];
    Sized<Scaled> scale[has_scales ? groups : 1];
    Sized<Shorts> minimum[math.minima && groups > 1 ? groups / 2 : 1];
    Sized<Floats> step, floor;

    template <class Packed>
    HWY_INLINE void assign(const Packed& packed) {
      for (size_t run = 0; run < runs; ++run) {
        if constexpr (DecodesRuns<Packed>) {
          typename Packed::Run decoded;
          packed.decode(run, decoded);
          assign_run(decoded, run);
        } else {
          assign_run(packed, run);
        }
      }
      if constexpr (has_scales) {
        for (size_t g = 0; g < groups; ++g) scale[g] = packed.scales(g);
      }
      if constexpr (math.minima) {
        for (size_t pair = 0; pair < groups / 2; ++pair) minimum[pair] = packed.minima(pair);
      }
      step = packed.d();
      if constexpr (math.minima) floor = packed.dmin();
    }

    HWY_INLINE Octets weights(size_t run, size_t quad) const { return weight[run][quad]; }
    HWY_INLINE Scaled scales(size_t group) const { return scale[group]; }
    HWY_INLINE Shorts minima(size_t pair) const { return minimum[pair]; }
    HWY_INLINE Floats d() const { return step; }
    HWY_INLINE Floats dmin() const { return floor; }

   private:
    template <class Source>
    HWY_INLINE void assign_run(const Source& source, size_t run) {
      TFX_UNROLL
      for (size_t quad = 0; quad < run_quads; ++quad) weight[run][quad] = source.weights(run, quad);
    }
  };

  /// sums[token][panel] += one block's dot products. The order of its float operations does not depend on the tile's
  /// size, so a row's result is the same in any batch.
  template <size_t tokens, size_t panels, class Source, class Ahead>
  static HWY_INLINE void accumulate(const Source* source, const Input* const* inputs, size_t block,
                                    Sized<Floats> (&sums)[tokens][panels], Ahead& ahead) {
    Sized<Scaled> whole[tokens][panels];
    TFX_UNROLL
    for (size_t i = 0; i < tokens * panels; ++i) whole[i / panels][i % panels] = hn::Zero(hn::DFromV<Scaled>());
    for (size_t run = 0; run < runs; ++run) {
      ahead.template fetch<runs>(run);
      if constexpr (DecodesRuns<Source>) {
        typename Source::Run decoded[panels];
        TFX_UNROLL
        for (size_t p = 0; p < panels; ++p) source[p].decode(run, decoded[p]);
        add_run(decoded, inputs, block, run, whole);
      } else {
        add_run(source, inputs, block, run, whole);
      }
    }
    add_block(source, inputs, block, whole, sums);
  }

 protected:
  /// Applies a block's own scales to its dot products, and adds them to `sums`.
  template <size_t tokens, size_t panels, class Source>
  static HWY_INLINE void add_block(const Source* source, const Input* const* inputs, size_t block,
                                   const Sized<Scaled> (&whole)[tokens][panels],
                                   Sized<Floats> (&sums)[tokens][panels]) {
    TFX_UNROLL
    for (size_t p = 0; p < panels; ++p) {
      const Floats d = source[p].d();
      TFX_UNROLL
      for (size_t t = 0; t < tokens; ++t) {
        const Input& input = inputs[t][block];
        Floats dot = hn::Mul(as_floats(whole[t][p]), d);
        if constexpr (math.minima) {
          dot = hn::NegMulAdd(hn::ConvertTo(f32, minima_dot(source[p], input)), source[p].dmin(), dot);
        }
        sums[t][p] = hn::MulAdd(dot, hn::Set(f32, input.scale), sums[t][p]);
      }
    }
  }

  template <class Source>
  static HWY_INLINE Scaled add_group(Scaled whole, typename Dot::Partial partial, [[maybe_unused]] const Source& source,
                                     [[maybe_unused]] size_t group) {
    if constexpr (math.scales == GroupScales::floats) {
      return hn::MulAdd(as_floats(Dot::widen(partial)), source.scales(group), whole);
    } else if constexpr (math.scales == GroupScales::integers) {
      return hn::Add(whole, Dot::widen(partial, source.scales(group)));
    } else {
      return hn::Add(whole, Dot::widen(partial));
    }
  }

 private:
  template <size_t tokens, size_t panels, class Source>
  static HWY_INLINE void add_run(const Source* source, const Input* const* inputs, size_t block, size_t run,
                                 Sized<Scaled> (&whole)[tokens][panels]) {
    TFX_UNROLL
    for (size_t quad = 0; quad < run_quads; quad += math.chain) add_chain(source, inputs, block, run, quad, whole);
  }

  template <size_t tokens, size_t panels, class Source>
  static HWY_INLINE void add_chain(const Source* source, const Input* const* inputs, size_t block, size_t run,
                                   size_t first_quad, Sized<Scaled> (&whole)[tokens][panels]) {
    const hn::DFromV<typename Dot::Partial> partial_tag;
    const size_t group = run * (PanelLayout::run / math.group) + first_quad * 4 / math.group;
    const size_t chain = run * (run_quads / math.chain) + first_quad / math.chain;
    Sized<typename Dot::Partial> partial[tokens][panels];
    TFX_UNROLL
    for (size_t i = 0; i < tokens * panels; ++i) {
      const Ints start = math.bias != 0 ? broadcast_word(&inputs[i / panels][block].sums[chain]) : hn::Zero(i32);
      partial[i / panels][i % panels] = hn::BitCast(partial_tag, start);
    }

    TFX_UNROLL
    for (size_t step = 0; step < math.chain; ++step) {
      const size_t quad = first_quad + step;
      Sized<Octets> weights[panels];
      TFX_UNROLL
      for (size_t p = 0; p < panels; ++p) weights[p] = source[p].weights(run, quad);
      TFX_UNROLL
      for (size_t t = 0; t < tokens; ++t) {
        const auto x = Dot::inputs(&inputs[t][block].levels[run * PanelLayout::run], quad);
        TFX_UNROLL
        for (size_t p = 0; p < panels; ++p) {
          partial[t][p] = Dot::template add<math.is_signed>(partial[t][p], weights[p], x);
          pin(partial[t][p]);
          if (step + 1 < math.chain) continue;
          // Widening each sum as soon as it is complete frees its register for the next.
          whole[t][p] = add_group(whole[t][p], partial[t][p], source[p], group);
          pin(whole[t][p]);
        }
      }
    }
  }

  static HWY_INLINE Floats as_floats(Ints sums) { return hn::ConvertTo(f32, sums); }
  static HWY_INLINE Floats as_floats(Floats sums) { return sums; }

  template <class Source>
  static HWY_INLINE Ints minima_dot(const Source& source, const Input& input) {
    if constexpr (groups == 1) return broadcast_word(input.sums);
    Ints dot = hn::Zero(i32);
    TFX_UNROLL
    for (size_t pair = 0; pair < groups / 2; ++pair) {
      const Shorts sums = hn::BitCast(i16, broadcast_word(&input.sums[2 * pair]));
      dot = hn::Add(dot, hn::WidenMulPairwiseAdd(i32, source.minima(pair), sums));
    }
    return dot;
  }
};

}  // namespace tfx::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
