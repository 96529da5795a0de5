#pragma once

// The formats with a standard layout, as GGUF stores them: plain floats, and blocks of scalar codes. Such a format is
// one struct here and its entry in `Blocks`. It has a GGUF id, a name, a `Coding`, the stored fields and `unpack`, and
// also `pack` if tfx is to write it.

#include <bit>
#include <boost/mp11/list.hpp>

#include "tfx/core/formats/codes.hpp"

namespace tfx::detail {

template <size_t size>
using Bytes = std::array<uint8_t, size>;

/// A `width`-bit field of each value, from bit `shift` up, as block formats store it: `span` consecutive values take
/// the low bits of `span` bytes, the next `span` values the bits above them, and so on until those bytes are full.
template <size_t width, size_t span, size_t shift = 0>
struct Field {
  static constexpr size_t per_byte = 8 / width;
  static constexpr unsigned mask = (1U << width) - 1;

  template <size_t stored_size, size_t count>
  static void read(const Bytes<stored_size>& stored, Bytes<count>& values) {
    static_assert(stored_size * per_byte == count);
    if constexpr (width == 1 && span == 1) return spread_bits(stored, values);
    const Bytes<stored_size> bytes = stored;  // A copy cannot alias `values`, so the loop vectorises.
#pragma GCC unroll 16
    for (size_t run = 0; run < count / span; ++run) {
      for (size_t i = 0; i < span; ++i) {
        const auto field = static_cast<uint8_t>((bytes[run / per_byte * span + i] >> (run % per_byte * width)) & mask);
        values[run * span + i] |= static_cast<uint8_t>(field << shift);
      }
    }
  }

  template <size_t stored_size, size_t count>
  static void write(const Bytes<count>& values, Bytes<stored_size>& stored) {
    for (size_t i = 0; i < count; ++i) {
      const size_t run = i / span;
      const unsigned field = (unsigned{values[i]} >> shift) & mask;
      stored[run / per_byte * span + i % span] |= static_cast<uint8_t>(field << (run % per_byte * width));
    }
  }

 private:
  /// Compilers do not vectorise single bits, so this turns each stored byte into eight values by multiplying.
  template <size_t stored_size>
  static void spread_bits(Bytes<stored_size> bytes, Bytes<8 * stored_size>& values) {
    constexpr uint64_t ones = 0x0101010101010101U;
    auto words = std::bit_cast<std::array<uint64_t, stored_size>>(values);
#pragma GCC unroll 4
    for (size_t i = 0; i < stored_size; ++i) {
      words[i] |= (((bytes[i] * ones & 0x8040201008040201U) + 0x7f * ones) >> 7 & ones) << shift;
    }
    values = std::bit_cast<Bytes<8 * stored_size>>(words);
  }
};

/// The `unpack` of a format that lists the fields of its codes, by which repacking is several times as fast.
template <class Block>
void unpack_fields(const Block& block, Codes<Block::coding>& codes) {
  block.unpack_scales(codes);
  Block::for_each_field([&](auto field, auto member) { decltype(field)::read(block.*member, codes.code); });
}

/// The six-bit scales and minima of Q4_K and Q5_K. The last four of each are split into a nibble and two spare bits.
struct SixBitPairs {
  Bytes<12> bytes;

  void read(auto& codes) const {
    const auto [scales, minima, nibbles] = std::bit_cast<std::array<uint32_t, 3>>(bytes);
    const auto all_eight = [](uint64_t first, uint64_t low) {
      return (first & 0x3f3f3f3fU) | ((low & 0x0f0f0f0fU) | (first >> 2 & 0x30303030U)) << 32;
    };
    codes.scale = std::bit_cast<std::array<int8_t, 8>>(all_eight(scales, nibbles));
    codes.minimum = std::bit_cast<Bytes<8>>(all_eight(minima, nibbles >> 4));
  }

  void write(const auto& codes) {
    for (size_t g = 0; g < 4; ++g) {
      bytes[g] = static_cast<uint8_t>(codes.scale[g] | (codes.scale[g + 4] >> 4 << 6));
      bytes[g + 4] = static_cast<uint8_t>(codes.minimum[g] | (codes.minimum[g + 4] >> 4 << 6));
      bytes[g + 8] = static_cast<uint8_t>((codes.scale[g + 4] & 15) | (codes.minimum[g + 4] << 4));
    }
  }
};

inline constexpr std::array<int8_t, 16> nonlinear_levels{-127, -104, -83, -65, -49, -35, -22, -10,
                                                         1,    13,   25,  38,  53,  69,  89,  113};

/// The values of FP4, doubled to make them integers.
inline constexpr std::array<int8_t, 16> fp4_levels{0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

/// Stored offsets are added, where `Coding` subtracts.
constexpr Half negated(Half value) { return {static_cast<uint16_t>(value.bits ^ 0x8000U)}; }

struct F32 {
  static constexpr uint32_t id = 0;
  static constexpr std::string_view name = "F32";
  float value;
};

struct F16 {
  static constexpr uint32_t id = 1;
  static constexpr std::string_view name = "F16";
  Half value;
};

struct BF16 {
  static constexpr uint32_t id = 30;
  static constexpr std::string_view name = "BF16";
  BFloat value;
};

struct Q4_0 {
  static constexpr uint32_t id = 2;
  static constexpr std::string_view name = "Q4_0";
  static constexpr Coding coding{.zero = 8};
  Half d;
  Bytes<16> low;

  void unpack(Codes<coding>& codes) const {
    codes.d = d;
    Field<4, 16>::read(low, codes.code);
  }
  void pack(const Codes<coding>& codes) {
    d = codes.d;
    Field<4, 16>::write(codes.code, low);
  }
};

struct Q4_1 {
  static constexpr uint32_t id = 3;
  static constexpr std::string_view name = "Q4_1";
  static constexpr Coding coding{.minima = true};
  Half d, offset;
  Bytes<16> low;

  void unpack(Codes<coding>& codes) const {
    codes.d = d;
    codes.dmin = negated(offset);
    Field<4, 16>::read(low, codes.code);
  }
};

struct Q5_0 {
  static constexpr uint32_t id = 6;
  static constexpr std::string_view name = "Q5_0";
  static constexpr Coding coding{.bits = 5, .zero = 16};
  Half d;
  Bytes<4> high;
  Bytes<16> low;

  void unpack(Codes<coding>& codes) const {
    codes.d = d;
    Field<1, 1, 4>::read(high, codes.code);
    Field<4, 16>::read(low, codes.code);
  }
  void pack(const Codes<coding>& codes) {
    d = codes.d;
    Field<1, 1, 4>::write(codes.code, high);
    Field<4, 16>::write(codes.code, low);
  }
};

struct Q5_1 {
  static constexpr uint32_t id = 7;
  static constexpr std::string_view name = "Q5_1";
  static constexpr Coding coding{.bits = 5, .minima = true};
  Half d, offset;
  Bytes<4> high;
  Bytes<16> low;

  void unpack(Codes<coding>& codes) const {
    codes.d = d;
    codes.dmin = negated(offset);
    Field<1, 1, 4>::read(high, codes.code);
    Field<4, 16>::read(low, codes.code);
  }
  void pack(const Codes<coding>& codes) {
    d = codes.d;
    offset = negated(codes.dmin);
    Field<1, 1, 4>::write(codes.code, high);
    Field<4, 16>::write(codes.code, low);
  }
};

struct Q8_0 {
  static constexpr uint32_t id = 8;
  static constexpr std::string_view name = "Q8_0";
  static constexpr Coding coding{.bits = 8, .zero = 128};
  Half d;
  Bytes<32> levels;  // two's complement

  void unpack(Codes<coding>& codes) const {
    codes.d = d;
    codes.code = levels;
    for (uint8_t& code : codes.code) code ^= 0x80;
  }
  void pack(const Codes<coding>& codes) {
    d = codes.d;
    levels = codes.code;
    for (uint8_t& level : levels) level ^= 0x80;
  }
};

struct Q2_K {
  static constexpr uint32_t id = 10;
  static constexpr std::string_view name = "Q2_K";
  static constexpr Coding coding{.block = 256, .group = 16, .bits = 2, .minima = true, .scale_limit = 15};
  Bytes<16> scales;  // the minimum in the high nibble
  Bytes<64> low;
  Half d, dmin;

  void unpack_scales(Codes<coding>& codes) const {
    codes.d = d;
    codes.dmin = dmin;
    for (size_t g = 0; g < 16; ++g) {
      codes.scale[g] = static_cast<int8_t>(scales[g] & 15);
      codes.minimum[g] = scales[g] >> 4;
    }
  }
  static void for_each_field(const auto& visit) { visit(Field<2, 32>{}, &Q2_K::low); }
  void unpack(Codes<coding>& codes) const { unpack_fields(*this, codes); }
};

struct Q3_K {
  static constexpr uint32_t id = 11;
  static constexpr std::string_view name = "Q3_K";
  static constexpr Coding coding{.block = 256, .group = 16, .bits = 3, .zero = 4, .scale_limit = 32};
  Bytes<32> high;
  Bytes<64> low;
  Bytes<8> scales_low;
  Bytes<4> scales_high;
  Half d;

  void unpack_scales(Codes<coding>& codes) const {
    codes.d = d;
    Bytes<16> scales{};
    Field<4, 8>::read(scales_low, scales);
    Field<2, 4, 4>::read(scales_high, scales);
    for (size_t g = 0; g < 16; ++g) codes.scale[g] = static_cast<int8_t>(scales[g] - 32);
  }
  static void for_each_field(const auto& visit) {
    visit(Field<2, 32>{}, &Q3_K::low);
    visit(Field<1, 32, 2>{}, &Q3_K::high);
  }
  void unpack(Codes<coding>& codes) const { unpack_fields(*this, codes); }
};

struct Q4_K {
  static constexpr uint32_t id = 12;
  static constexpr std::string_view name = "Q4_K";
  static constexpr Coding coding{.block = 256, .minima = true, .scale_limit = 63};
  Half d, dmin;
  SixBitPairs scales;
  Bytes<128> low;

  void unpack_scales(Codes<coding>& codes) const {
    codes.d = d;
    codes.dmin = dmin;
    scales.read(codes);
  }
  static void for_each_field(const auto& visit) { visit(Field<4, 32>{}, &Q4_K::low); }
  void unpack(Codes<coding>& codes) const { unpack_fields(*this, codes); }
  void pack(const Codes<coding>& codes) {
    d = codes.d;
    dmin = codes.dmin;
    scales.write(codes);
    Field<4, 32>::write(codes.code, low);
  }
};

struct Q5_K {
  static constexpr uint32_t id = 13;
  static constexpr std::string_view name = "Q5_K";
  static constexpr Coding coding{.block = 256, .bits = 5, .minima = true, .scale_limit = 63};
  Half d, dmin;
  SixBitPairs scales;
  Bytes<32> high;
  Bytes<128> low;

  void unpack_scales(Codes<coding>& codes) const {
    codes.d = d;
    codes.dmin = dmin;
    scales.read(codes);
  }
  static void for_each_field(const auto& visit) {
    visit(Field<4, 32>{}, &Q5_K::low);
    visit(Field<1, 32, 4>{}, &Q5_K::high);
  }
  void unpack(Codes<coding>& codes) const { unpack_fields(*this, codes); }
  void pack(const Codes<coding>& codes) {
    d = codes.d;
    dmin = codes.dmin;
    scales.write(codes);
    Field<4, 32>::write(codes.code, low);
    Field<1, 32, 4>::write(codes.code, high);
  }
};

struct Q6_K {
  static constexpr uint32_t id = 14;
  static constexpr std::string_view name = "Q6_K";
  static constexpr Coding coding{.block = 256, .group = 16, .bits = 6, .zero = 32, .scale_limit = 128};
  Bytes<128> low;
  Bytes<64> high;
  std::array<int8_t, 16> scales;
  Half d;

  void unpack_scales(Codes<coding>& codes) const {
    codes.d = d;
    codes.scale = scales;
  }
  static void for_each_field(const auto& visit) {
    visit(Field<4, 64>{}, &Q6_K::low);
    visit(Field<2, 32, 4>{}, &Q6_K::high);
  }
  void unpack(Codes<coding>& codes) const { unpack_fields(*this, codes); }
  void pack(const Codes<coding>& codes) {
    d = codes.d;
    scales = codes.scale;
    Field<4, 64>::write(codes.code, low);
    Field<2, 32, 4>::write(codes.code, high);
  }
};

struct IQ4_NL {
  static constexpr uint32_t id = 20;
  static constexpr std::string_view name = "IQ4_NL";
  static constexpr Coding coding{.codebook = nonlinear_levels};
  Half d;
  Bytes<16> low;

  void unpack(Codes<coding>& codes) const {
    codes.d = d;
    Field<4, 16>::read(low, codes.code);
  }
};

struct IQ4_XS {
  static constexpr uint32_t id = 23;
  static constexpr std::string_view name = "IQ4_XS";
  static constexpr Coding coding{.block = 256, .scale_limit = 32, .codebook = nonlinear_levels};
  Half d;
  Bytes<2> scales_high;
  Bytes<4> scales_low;
  Bytes<128> low;

  void unpack(Codes<coding>& codes) const {
    codes.d = d;
    Bytes<8> scales{};
    Field<4, 1>::read(scales_low, scales);
    Field<2, 1, 4>::read(scales_high, scales);
    for (size_t g = 0; g < 8; ++g) codes.scale[g] = static_cast<int8_t>(scales[g] - 32);
    Field<4, 16>::read(low, codes.code);
  }
};

/// A block of FP4 values. The levels are those doubled, which makes them integers, so d = 2^(exponent - 128).
struct MXFP4 {
  static constexpr uint32_t id = 39;
  static constexpr std::string_view name = "MXFP4";
  static constexpr Coding coding{.bfloat_d = true, .codebook = fp4_levels};
  uint8_t exponent;
  Bytes<16> low;

  void unpack(Codes<coding>& codes) const {
    codes.d.bits = static_cast<uint16_t>(exponent < 2 ? 0x20 << exponent : (exponent - 1) << 7);
    Field<4, 16>::read(low, codes.code);
  }
};

/// The formats that the kernels of every backend derive from a `Coding`. Their order is that of `Format::index`.
using Blocks = boost::mp11::mp_list<F32, F16, BF16, Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q2_K, Q3_K, Q4_K, Q5_K, Q6_K, IQ4_NL,
                                    IQ4_XS, MXFP4>;

template <class Block>
concept CodedBlock = requires { Block::coding; };

template <class Block>
concept FloatBlock = requires(Block block) { block.value; };

template <class Block>
inline constexpr size_t block_weights = 1;
template <CodedBlock Block>
inline constexpr size_t block_weights<Block> = Block::coding.block;

}  // namespace tfx::detail
