#ifndef TFX_FORMAT_VECTOR_CODES
#define TFX_FORMAT_VECTOR_CODES

// The layout and the decoder that the IQ formats share. Each 4 or 8 of their weights are one entry of a codebook.

#include "tfx/core/formats/own_layout.hpp"

namespace tfx::detail {

/// The base of a format whose weight is `d / divisor * (2 s + 1) * level`, where s is the 4-bit scale of its group.
///
/// If the codebook holds magnitudes, each weight has a sign of its own. If it holds trits, the level is `8 trit + 1`,
/// or `8 trit - 1` in a vector whose index has its top bit set.
template <class Book, size_t group, int divisor>
struct VectorCodes {
  using Codebook = Book;
  static constexpr size_t weights = 256, vectors = weights / Book::width, groups = weights / group;
  static constexpr bool has_signs = Book::values[0] > 0;
  static constexpr float unit = 1.0F / divisor;

  /// The bits of an index above its low byte.
  static constexpr size_t high_bits = std::countr_zero(Book::entries.size()) - 8 + (has_signs ? 0 : 1);

  /// The level of each nibble that has the number of a value in its lowest bits, and a sign in bit 3.
  static constexpr auto level_of_nibble = [] {
    std::array<int8_t, 16> table{};
    for (size_t nibble = 0; nibble < table.size(); ++nibble) {
      const size_t number = nibble % std::bit_ceil(Book::values.size());
      const int value = number < Book::values.size() ? Book::values[number] : 0, sign = nibble < 8 ? 1 : -1;
      table[nibble] = static_cast<int8_t>(has_signs ? sign * value : 8 * value + sign);
    }
    return table;
  }();

  static constexpr IntegerLevels levels{.group = group,
                                        .lowest = std::ranges::min(level_of_nibble),
                                        .highest = std::ranges::max(level_of_nibble),
                                        .scale_limit = 31,
                                        .bias = 63};

  /// The words are, in order:
  ///
  /// - the low bytes of the indices;
  /// - their high bits, each index's in the same byte of its word as its low byte is;
  /// - the signs of each run, where bit q of byte i is that of weight i of quad q;
  /// - the scales, as nibbles.
  ///
  /// The one half is d.
  static constexpr size_t high_at = vectors / 4, signs_at = high_at + vectors * high_bits / 32;
  static constexpr size_t scales_at = signs_at + (has_signs ? weights / 32 : 0);
  using Fields = LaneFields<scales_at + groups / 8, 1, 0>;

  /// A block with a byte for each of its parts.
  struct Parts {
    Half d{};
    Bytes<vectors> low{}, high{};  ///< of each index
    Bytes<weights / 8> signs{};    ///< a bit for each weight
    Bytes<groups> scales{};
  };

  static Fields lay_out(const Parts& parts) {
    Fields fields{{}, {parts.d.bits}, {}};
    for (size_t word = 0; word < high_at; ++word) {
      fields.words[word] = word_at(&parts.low[4 * word]);
      fields.words[high_at + word * high_bits / 8] |= word_at(&parts.high[4 * word]) << (word * high_bits % 8);
    }
    for (size_t run = 0; has_signs && run < weights / 32; ++run) {
      const uint32_t signs = word_at(&parts.signs[4 * run]);
      for (size_t quad = 0; quad < 8; ++quad) fields.words[signs_at + run] |= spread_bits(signs >> 4 * quad) << quad;
    }
    for (size_t g = 0; g < groups; ++g) fields.words[scales_at + g / 8] |= uint32_t{parts.scales[g]} << (g % 8 * 4);
    return fields;
  }

  static void dequantize(const Fields& fields, float* out) {
    const float d = static_cast<float>(Half{fields.halves[0]}) * unit;
    for (size_t vector = 0; vector < vectors; ++vector) {
      const size_t word = vector / 4, byte_at = vector % 4 * 8, first = vector * Book::width, g = first / group;
      const uint32_t high = fields.words[high_at + word * high_bits / 8] >> (byte_at + word * high_bits % 8);
      const uint32_t entry = Book::entries[(high << 8 | (fields.words[word] >> byte_at & 255)) % Book::entries.size()];
      const float step = d * static_cast<float>(2 * (fields.words[scales_at + g / 8] >> (g % 8 * 4) & 15) + 1);
      for (size_t i = first; i < first + Book::width; ++i) {
        const uint32_t number = entry >> (i % Book::width * 16 / Book::width) & 7;
        const uint32_t sign = has_signs ? fields.words[signs_at + i / 32] >> (i % 4 * 8 + i / 4 % 8) : high >> 3;
        out[i] = step * static_cast<float>(level_of_nibble[number | (sign & 1) << 3]);
      }
    }
  }
};

/// A codebook for gathers. Weight i of an entry is in byte i % 4 of its word, and in nibble i / 4 of that byte.
template <class Book>
inline constexpr auto codebook_words = [] {
  constexpr size_t bits = 16 / Book::width;
  std::array<int32_t, Book::entries.size()> words{};
  for (size_t e = 0; e < words.size(); ++e) {
    for (size_t i = 0; i < Book::width; ++i) {
      words[e] |= (Book::entries[e] >> (bits * i) & ((1 << bits) - 1)) << (i % 4 * 8 + i / 4 * 4);
    }
  }
  return words;
}();

/// A codebook of up to 512 entries, by the low byte of an index. The second 256 fill the bits that the first leave
/// free, from `16 / Book::width` places up.
template <class Book>
inline constexpr auto codebook_pairs = [] {
  std::array<uint32_t, 256> pairs{};
  for (size_t e = 0; e < Book::entries.size(); ++e) {
    pairs[e % 256] |= static_cast<uint32_t>(codebook_words<Book>[e]) << (e / 256 * 16 / Book::width);
  }
  return pairs;
}();

/// A codebook for byte permutations: byte `plane` of each entry.
template <class Book, size_t plane>
alignas(64) inline constexpr auto codebook_plane = [] {
  Bytes<Book::entries.size()> bytes{};
  for (size_t e = 0; e < bytes.size(); ++e) bytes[e] = static_cast<uint8_t>(Book::entries[e] >> 8 * plane);
  return bytes;
}();

}  // namespace tfx::detail

#endif

#ifdef TFX_FORMAT_DECODERS
namespace tfx::detail::HWY_NAMESPACE {

// `look_up_entries` takes four indices in each lane, as their low bytes in memory and their high bytes. It gives the
// quads of those entries, with the number of each weight's value in the lowest bits of its byte. Other bits are
// undefined.

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3_DL

/// Looks 64 indices up in a table of `size` bytes, 128 of them to a permutation.
template <size_t size>
HWY_INLINE Octets permute_table(const uint8_t* table, Octets low, Octets high) {
  if constexpr (size == 128) {
    return hn::TwoTablesLookupLanes(hn::Load(u8, table), hn::Load(u8, table + 64), hn::Indices512<uint8_t>{low.raw});
  } else {
    const auto upper = size == 256 ? hn::TestBit(low, hn::Set(u8, 128)) : hn::TestBit(high, hn::Set(u8, size / 512));
    return hn::IfThenElse(upper, permute_table<size / 2>(table + size / 2, low, high),
                          permute_table<size / 2>(table, low, high));
  }
}

/// Gives byte i of each lane the bits of that lane from `first + i * step` up.
HWY_INLINE Octets spread_fields(Ints words, uint64_t first, uint64_t step) {
  const hn::Repartition<uint64_t, decltype(u8)> u64;
  const uint64_t starts = 0x2020202000000000 + first * 0x0101010101010101 + step * 0x0302010003020100;
  return hn::BitCast(u8, hn::MultiRotateRight(hn::BitCast(u64, words), hn::BitCast(u8, hn::Set(u64, starts))));
}

/// Reads the codebook by permutations, because a gather takes a cycle or more for each lane.
template <class Book>
HWY_INLINE void look_up_entries(const uint8_t* low, Ints high, Sized<Octets>* quads) {
  constexpr size_t size = Book::entries.size();
  const Octets lows = hn::LoadU(u8, low), highs = hn::BitCast(u8, high);
  const Ints first = hn::BitCast(i32, permute_table<size>(codebook_plane<Book, 0>.data(), lows, highs));
  const Ints second = hn::BitCast(i32, permute_table<size>(codebook_plane<Book, 1>.data(), lows, highs));
  TFX_UNROLL
  for (size_t k = 0; k < 4; ++k) {
    if constexpr (Book::width == 8) {
      quads[2 * k] = spread_fields(first, 8 * k, 2);
      quads[2 * k + 1] = spread_fields(second, 8 * k, 2);
    } else {
      quads[k] = spread_fields(k % 2 == 0 ? pair_bytes<0>(first, second) : pair_bytes<1>(first, second), k / 2 * 16, 4);
    }
  }
}

#else

/// Returns the entry of index `k` of each lane.
template <class Book>
HWY_INLINE Ints gather_entries(const uint8_t* low, Ints high, size_t k) {
#if HWY_TARGET == HWY_AVX2
  // Broadcasts and blends are faster than AVX2's gather, as long as their indices come straight from memory.
  if constexpr (Book::entries.size() <= 512) {
    const hn::RebindToUnsigned<decltype(i32)> u32;
    const hn::Repartition<uint64_t, decltype(i32)> u64;
    const auto lane = [&](size_t i) HWY_ATTR { return hn::Set(u32, codebook_pairs<Book>[low[4 * i + k]]); };
    const auto two = [&](size_t i) HWY_ATTR { return hn::BitCast(u64, hn::OddEven(lane(i + 1), lane(i))); };
    const auto pairs = hn::BitCast(u32, hn::OddEvenBlocks(hn::OddEven(two(6), two(4)), hn::OddEven(two(2), two(0))));
    if constexpr (Book::entries.size() == 256) return hn::BitCast(i32, pairs);
    constexpr int32_t distance = 16 / Book::width;
    const Ints shifts = bits_of(hn::ShiftLeft<std::countr_zero(unsigned{distance})>(high), 8 * k, distance);
    return hn::BitCast(i32, hn::Shr(pairs, hn::BitCast(u32, shifts)));
  }
#endif
  const Ints lows = hn::BitCast(i32, hn::LoadU(u8, low));
  const Ints indices = k % 2 == 0 ? pair_bytes<0>(lows, high) : pair_bytes<1>(lows, high);
  constexpr auto mask = static_cast<int32_t>(Book::entries.size() - 1);
  return hn::GatherIndex(i32, codebook_words<Book>.data(), bits_of(indices, k / 2 * 16, mask));
}

template <class Book>
HWY_INLINE void look_up_entries(const uint8_t* low, Ints high, Sized<Octets>* quads) {
  TFX_UNROLL
  for (size_t k = 0; k < 4; ++k) {
    const Ints entry = gather_entries<Book>(low, high, k);
    quads[k * Book::width / 4] = hn::BitCast(u8, entry);
    if constexpr (Book::width == 8) quads[2 * k + 1] = hn::BitCast(u8, hn::ShiftRight<4>(entry));
  }
}

#endif

template <class Block>
  requires requires { typename Block::Codebook; }
struct Decoder<Block> {
  template <int bias>
  static HWY_INLINE void levels(PanelBlock<Block> block, size_t run, RunLevels& out) {
    constexpr size_t index_words = 8 / Block::Codebook::width;
    TFX_UNROLL
    for (size_t i = 0; i < index_words; ++i) {
      const size_t word = run * index_words + i;
      look_up_entries<typename Block::Codebook>(block.word_bytes(word), high_bits(block, word), &out[4 * i]);
    }
    const Ints signs = Block::has_signs ? block.words(Block::signs_at + run) : high_bits(block, run);
    TFX_UNROLL
    for (size_t quad = 0; quad < 8; ++quad) {
      const Octets nibbles =
          hn::BitwiseIfThenElse(hn::Set(u8, 8), hn::BitCast(u8, signs_of(signs, quad)), Octets(out[quad]));
      out[quad] = look_up_nibbles(biased<Block::level_of_nibble, bias>, nibbles);
    }
  }
  static HWY_INLINE Ints scales(PanelBlock<Block> block, size_t group) {
    const Ints s = bits_of(block.words(Block::scales_at + group / 8), group % 8 * 4, 15);
    return hn::Or(hn::Add(s, s), hn::Set(i32, 1));
  }
  static HWY_INLINE Floats d(PanelBlock<Block> block) {
    return hn::Mul(load_floats<Half>(block.halves(0)), hn::Set(f32, Block::unit));
  }

 private:
  /// Moves the high bits of the indices in word `word` to the bottom of their bytes.
  static HWY_INLINE Ints high_bits(PanelBlock<Block> block, size_t word) {
    const size_t at = word * Block::high_bits;
    return hn::ShiftRightSame(block.words(Block::high_at + at / 8), static_cast<int>(at % 8));
  }

  /// Moves the signs of a quad to bit 3 of its bytes. A vector of trits has one sign for both its quads.
  static HWY_INLINE Ints signs_of(Ints signs, size_t quad) {
    const auto q = static_cast<int>(quad);
    if constexpr (!Block::has_signs) return hn::BroadcastSignBit(hn::ShiftLeftSame(signs, 28 - q / 2 * 8));
    return q < 3 ? hn::ShiftLeftSame(signs, 3 - q) : hn::ShiftRightSame(signs, q - 3);
  }
};

}  // namespace tfx::detail::HWY_NAMESPACE
#endif
