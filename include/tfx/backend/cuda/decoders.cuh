#pragma once

// Reads the formats that have their own layout, four weights at a time. One function has them all, so that a product's
// kernels are compiled once for them.

#include "tfx/backend/cuda/primitives.cuh"
#include "tfx/core/formats/all_formats.hpp"

namespace tfx::detail::gpu {

/// One row's `LaneFields` of a block in a panel.
template <class Block>
struct RowFields {
  const std::byte* block;
  uint32_t lanes, lane;

  __device__ uint32_t word(size_t i) const { return at<uint32_t>(0, i); }
  __device__ float half(size_t i) const { return from_half_bits(at<uint16_t>(Block::Fields::halves_at, i)); }
  __device__ uint32_t byte(size_t i) const { return at<uint8_t>(Block::Fields::bytes_at, i); }

 private:
  template <class T>
  __device__ T at(size_t start, size_t i) const {
    return __ldg(reinterpret_cast<const T*>(block + low(start) * lanes) + (low(i) * lanes + lane));
  }
};

/// Each `decode` returns weights [4 quad, 4 quad + 4) of a block, as the format's `dequantize` does.
template <class Block>
  requires requires { Block::code_bits; }
__device__ Quad decode(RowFields<Block> fields, uint32_t quad) {
  const uint32_t word = fields.word(quad / Block::word_quads) >> (quad % Block::word_quads * Block::code_bits);
  return Quad::all(fields.half(0)) * Quad::of([&](uint32_t i) {
           return static_cast<float>(Block::code_bits == 1 ? (word >> 8 * i & 1) * 2 : word >> 8 * i & 3) - 1;
         });
}

__device__ inline Quad decode(RowFields<TQ1_0> fields, uint32_t quad) {
  const uint32_t run = quad / 8, q = quad % 8, word = fields.word(q < 5 ? run : TQ1_0::word_of_rest(run, q));
  const uint32_t power = q < 4 ? 0x1b090301 >> 8 * q & 255 : 81;  // of 3
  return Quad::all(fields.half(0)) * Quad::of([&](uint32_t i) {
           const uint32_t byte = word >> 8 * i & 255;
           return static_cast<float>(q < 5 ? (byte * power & 255) * 3 >> 8 : byte >> (run % 4 * 2) & 3) - 1;
         });
}

/// Looks a nibble up among 16 signed bytes, which stay in registers.
template <std::array<int8_t, 16> table>
__device__ float level_of(uint32_t nibble) {
  constexpr auto words = std::bit_cast<std::array<uint64_t, 2>>(table);
  constexpr uint64_t first = words[0], second = words[1];
  return static_cast<int8_t>((nibble < 8 ? first : second) >> nibble % 8 * 8);
}

__device__ inline Quad decode(RowFields<NVFP4> fields, uint32_t quad) {
  const uint32_t group = quad / 4, word = fields.word(2 * group + quad % 2) >> (quad % 4 / 2 * 4);
  return Quad::all(128 * from_half_bits(fields.byte(group) << 7)) *
         Quad::of([&](uint32_t i) { return level_of<fp4_levels>(word >> 8 * i & 15); });
}

template <class Book>
__device__ const std::array<uint16_t, Book::entries.size()> codebook = Book::entries;

template <class Block>
  requires requires { typename Block::Codebook; }
__device__ Quad decode(RowFields<Block> fields, uint32_t quad) {
  using Book = Block::Codebook;
  constexpr uint32_t width = Book::width, high_bits = Block::high_bits,
                     entries = std::tuple_size_v<decltype(Book::entries)>;
  const uint32_t vector = 4 * quad / width, word = vector / 4, shift = vector % 4 * 8;
  const uint32_t group = quad * low(Block::groups) / 64;
  const uint32_t high =
      high_bits == 0 ? 0 : fields.word(Block::high_at + word * high_bits / 8) >> (shift + word * high_bits % 8);
  const uint32_t entry = codebook<Book>[(high << 8 | (fields.word(word) >> shift & 255)) % entries];
  const uint32_t signs =
      Block::has_signs ? fields.word(Block::signs_at + quad / 8) >> quad % 8 : 0x01010101 * (high >> 3 & 1);
  const uint32_t scale = 2 * (fields.word(Block::scales_at + group / 8) >> (group % 8 * 4) & 15) + 1;
  return Quad::all(fields.half(0) * Block::unit * static_cast<float>(scale)) * Quad::of([&](uint32_t i) {
           const uint32_t number = entry >> ((4 * quad + i) % width * 16 / width) & 7;
           return level_of<Block::level_of_nibble>(number | (signs >> 8 * i & 1) << 3);
         });
}

template <class Block>
using HasDecoder = std::bool_constant<std::same_as<Block, F8_E4M3> || requires(RowFields<Block> f) { decode(f, 0U); }>;
using DecodedFormats = boost::mp11::mp_filter<HasDecoder, AllBlocks>;

template <class Block>
inline constexpr uint32_t format_index = boost::mp11::mp_find<AllBlocks, Block>::value;

template <class... Block>
constexpr bool is_among(size_t format, boost::mp11::mp_list<Block...> /*formats*/) {
  return ((format == format_index<Block>) || ...);
}

inline bool has_decoder(Format format) { return is_among(format.index(), DecodedFormats{}); }

/// Columns [column, column + 4) of one row of a panel. Columns past the matrix repeat its last.
template <class Block>
__device__ Quad decode_columns(const std::byte* panel, uint32_t lanes, uint32_t lane, uint32_t column,
                               uint32_t columns) {
  if constexpr (std::same_as<Block, F8_E4M3>) {
    return Quad::of([&](uint32_t i) {
      const uint32_t bits = RowFields<Block>{panel, lanes, lane}.byte(min(column + i, columns - 1));
      return 256 * from_half_bits((bits & 0x80) << 8 | ((bits & 0x7f) == 0x7f ? 0x7f80 : (bits & 0x7f) << 7));
    });
  } else {
    const std::byte* block = panel + column / Block::weights * Block::Fields::size * lanes;
    return decode(RowFields<Block>{block, lanes, lane}, column % low(Block::weights) / 4);
  }
}

template <class... Block>
__device__ TFX_OUT_OF_LINE Quad decode_any(boost::mp11::mp_list<Block...> /*formats*/, uint32_t format,
                                           const std::byte* panel, uint32_t lanes, uint32_t lane, uint32_t column,
                                           uint32_t columns) {
  Quad values;
  ((format == format_index<Block> ? void(values = decode_columns<Block>(panel, lanes, lane, column, columns)) : void()),
   ...);
  return values;
}

}  // namespace tfx::detail::gpu
