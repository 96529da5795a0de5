#ifndef TFX_FORMAT_TERNARY
#define TFX_FORMAT_TERNARY

// The formats of ternary and binary models. A weight is `d * (code - 1)`, and a block has no other scale.
// Each format's `quad(q)` gives the codes of weights [4 q, 4 q + 4), a byte for each.

#include "tfx/core/formats/own_layout.hpp"

namespace tfx::detail {

/// The base of a format with `count` codes of `bits` bits. A code of one bit stands for 0 or 2.
template <size_t count, size_t bits>
struct SmallCodes {
  static constexpr size_t weights = count, code_bits = bits, word_quads = 8 / bits;
  static constexpr IntegerLevels levels{.lowest = -1, .highest = 2};

  /// Consecutive quads share a word, each in its own bits of all four bytes. The one half is d.
  using Fields = LaneFields<count / 4 / word_quads, 1, 0>;

  static Fields lay_out(const auto& block) {
    Fields fields{{}, {block.d.bits}, {}};
    for (size_t word = 0; word < fields.words.size(); ++word) {
      for (size_t i = 0; i < word_quads; ++i) fields.words[word] |= block.quad(word * word_quads + i) << (i * bits);
    }
    return fields;
  }

  static void dequantize(const Fields& fields, float* out) {
    const auto d = static_cast<float>(Half{fields.halves[0]});
    for (size_t i = 0; i < count; ++i) {
      const uint32_t field = fields.words[i / 4 / word_quads] >> (i % 4 * 8 + i / 4 % word_quads * bits);
      out[i] = d * (static_cast<float>(bits == 1 ? (field & 1) * 2 : field & 3) - 1);
    }
  }
};

struct Q1_0 : SmallCodes<128, 1> {
  static constexpr uint32_t id = 41;
  static constexpr std::string_view name = "Q1_0";
  Half d;
  Bytes<16> codes;

  uint32_t quad(size_t q) const { return spread_bits(uint32_t{codes[q / 2]} >> (q % 2 * 4)); }
  Fields repack() const { return lay_out(*this); }
};

struct Q2_0 : SmallCodes<64, 2> {
  static constexpr uint32_t id = 42;
  static constexpr std::string_view name = "Q2_0";
  Half d;
  Bytes<16> codes;

  uint32_t quad(size_t q) const {
    const uint32_t twice = codes[q] * 0x1001U;
    return (twice | twice << 6) & 0x03030303;
  }
  Fields repack() const { return lay_out(*this); }
};

struct TQ2_0 : SmallCodes<256, 2> {
  static constexpr uint32_t id = 35;
  static constexpr std::string_view name = "TQ2_0";
  Bytes<64> codes;
  Half d;

  uint32_t quad(size_t q) const { return word_at(&codes[q / 32 * 32 + q % 8 * 4]) >> (q / 8 % 4 * 2) & 0x03030303; }
  Fields repack() const { return lay_out(*this); }
};

/// A format with five trits in a byte. The byte is a fraction of 256, and the trits are its first digits in base 3.
struct TQ1_0 {
  static constexpr uint32_t id = 34;
  static constexpr std::string_view name = "TQ1_0";
  static constexpr size_t weights = 256;
  static constexpr IntegerLevels levels = TQ2_0::levels;
  Bytes<52> fractions;  // 32 and 16 bytes of five trits, and 4 bytes of four
  Half d;

  /// Word r has the first five quads of run r, as fractions. The other three take two bits for each weight, so that no
  /// fraction spans two runs. Four runs share their words.
  using Fields = LaneFields<14, 1, 0>;
  static constexpr size_t word_of_rest(size_t run, size_t quad) { return 8 + run / 4 * 3 + quad - 5; }

  static constexpr uint32_t digit(uint32_t fraction, size_t place) {
    constexpr std::array<uint32_t, 5> powers{1, 3, 9, 27, 81};
    return (fraction * powers[place] & 255) * 3 >> 8;
  }

  uint32_t quad(size_t q) const {
    const size_t first = q < 40 ? q % 8 * 4 : q < 60 ? 32 + q % 4 * 4 : 48;
    const size_t place = q < 40 ? q / 8 : q < 60 ? (q - 40) / 4 : q - 60;
    uint32_t codes = 0;
    for (size_t i = 0; i < 4; ++i) codes |= digit(fractions[first + i], place) << 8 * i;
    return codes;
  }

  Fields repack() const {
    Fields fields{{}, {d.bits}, {}};
    for (size_t run = 0; run < 8; ++run) {
      uint32_t numbers = 0;  // Each byte stays below 243.
      for (size_t q = 0; q < 5; ++q) numbers = 3 * numbers + quad(8 * run + q);
      for (size_t at = 0; at < 32; at += 8) fields.words[run] |= ((numbers >> at & 255) * 256 + 242) / 243 << at;
      for (size_t q = 5; q < 8; ++q) fields.words[word_of_rest(run, q)] |= quad(8 * run + q) << (run % 4 * 2);
    }
    return fields;
  }

  static void dequantize(const Fields& fields, float* out) {
    const auto step = static_cast<float>(Half{fields.halves[0]});
    for (size_t i = 0; i < weights; ++i) {
      const size_t run = i / 32, q = i / 4 % 8, at = i % 4 * 8;
      const uint32_t code =
          q < 5 ? digit(fields.words[run] >> at, q) : fields.words[word_of_rest(run, q)] >> (at + run % 4 * 2) & 3;
      out[i] = step * (static_cast<float>(code) - 1);
    }
  }
};

}  // namespace tfx::detail

#endif

#ifdef TFX_FORMAT_DECODERS
namespace tfx::detail::HWY_NAMESPACE {

// These levels are so small that every target takes them with a bias of 1, which makes them the codes.

template <class Block>
  requires requires { Block::code_bits; }
struct Decoder<Block> {
  template <int bias>
  static HWY_INLINE void levels(PanelBlock<Block> block, size_t run, RunLevels& out) {
    static_assert(bias == 1);
    TFX_UNROLL
    for (size_t quad = 0; quad < 8; ++quad) {
      const Ints word = block.words(run * Block::code_bits + quad / Block::word_quads);
      if constexpr (Block::code_bits == 1) {
        out[quad] =
            hn::BitCast(u8, bits_of(quad == 0 ? hn::Add(word, word) : word, quad == 0 ? 0 : quad - 1, 0x02020202));
      } else {
        out[quad] = hn::BitCast(u8, bits_of(word, quad % 4 * 2, 0x03030303));
      }
    }
  }
  static HWY_INLINE Floats d(PanelBlock<Block> block) { return load_floats<Half>(block.halves(0)); }
};

template <>
struct Decoder<TQ1_0> {
  template <int bias>
  static HWY_INLINE void levels(PanelBlock<TQ1_0> block, size_t run, RunLevels& out) {
    static_assert(bias == 1);
    // Bytes compare as signed numbers, so the fractions are offset by 128. Tripling them keeps that offset.
    auto fractions = hn::Xor(hn::BitCast(i8, block.words(run)), hn::Set(i8, -128));
    TFX_UNROLL
    for (size_t quad = 0; quad < 5; ++quad) {
      const auto at_least_one = hn::IfThenElseZero(hn::Gt(fractions, hn::Set(i8, -43)), hn::Set(i8, 1));
      out[quad] = hn::BitCast(u8, hn::IfThenElse(hn::Gt(fractions, hn::Set(i8, 42)), hn::Set(i8, 2), at_least_one));
      fractions = hn::Add(fractions, hn::Add(fractions, fractions));
    }
    TFX_UNROLL
    for (size_t quad = 5; quad < 8; ++quad) {
      out[quad] = hn::BitCast(u8, bits_of(block.words(TQ1_0::word_of_rest(run, quad)), run % 4 * 2, 0x03030303));
    }
  }
  static HWY_INLINE Floats d(PanelBlock<TQ1_0> block) { return load_floats<Half>(block.halves(0)); }
};

}  // namespace tfx::detail::HWY_NAMESPACE
#endif
