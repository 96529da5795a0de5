#ifndef TFX_FORMAT_IQ2_XXS
#define TFX_FORMAT_IQ2_XXS

#include "tfx/core/formats/codebooks.hpp"
#include "tfx/core/formats/own_layout.hpp"

namespace tfx::detail {

/// A codebook format with 2.06 bits for each weight. Each octet of weights is one of 256 vectors of magnitudes, with an
/// even number of minus signs.
/// A group of four octets has a 4-bit scale s, and a weight is `d / 8 * (2 s + 1) * magnitude * sign`.
struct IQ2_XXS {
  static constexpr uint32_t id = 16;
  static constexpr std::string_view name = "IQ2_XXS";
  static constexpr size_t weights = 256;
  static constexpr IntegerLevels levels{.group = 32, .lowest = -43, .highest = 43, .scale_limit = 31};

  struct Group {
    Bytes<4> indices;          // into the codebook, for each octet
    Bytes<4> signs_and_scale;  // seven signs of each octet, and then s
  };
  Half d;
  std::array<Group, 8> groups;

  /// Words 2g and 2g + 1 hold the indices and all 32 signs of group g, and word 16 holds the scales. The one half is d.
  /// Spelling out every eighth sign takes 70 bytes in place of 66, and spares the decoder a parity.
  using Fields = LaneFields<17, 1, 0>;

  /// The decoder gives each weight a nibble, with its sign in bit 0 and its magnitude's number in bits 1 and 2.
  /// The low nibbles of a word are an octet's first four weights, and the high nibbles are its last four.
  static constexpr std::array<unsigned, 8> nibble_at{0, 8, 16, 24, 4, 12, 20, 28};

  static constexpr auto codebook_nibbles = [] {
    std::array<int32_t, iq2_xxs_codebook.size()> words{};
    for (size_t entry = 0; entry < words.size(); ++entry) {
      for (size_t i = 0; i < 8; ++i) words[entry] |= (iq2_xxs_codebook[entry] >> (2 * i) & 3) << (nibble_at[i] + 1);
    }
    return words;
  }();

  alignas(16) static constexpr auto level_of_nibble = [] {
    std::array<int8_t, 16> table{};
    for (size_t i = 0; i < 2 * iq2_xxs_magnitudes.size(); ++i) {
      table[i] = static_cast<int8_t>(i % 2 == 0 ? iq2_xxs_magnitudes[i / 2] : -iq2_xxs_magnitudes[i / 2]);
    }
    return table;
  }();

  Fields repack() const {
    Fields fields{{}, {d.bits}, {}};
    for (size_t g = 0; g < groups.size(); ++g) {
      const auto stored = std::bit_cast<uint32_t>(groups[g].signs_and_scale);
      fields.words[2 * g] = std::bit_cast<uint32_t>(groups[g].indices);
      for (size_t octet = 0; octet < 4; ++octet) {
        const uint32_t seven = stored >> (7 * octet) & 127, signs = seven | (std::popcount(seven) & 1U) << 7;
        // Multiplying spreads four bits over four bytes. Octet k has bit k of each nibble.
        const auto spread = [](uint32_t four) { return four * 0x00204081 & 0x01010101; };
        fields.words[2 * g + 1] |= (spread(signs & 15) | spread(signs >> 4) << 4) << octet;
      }
      fields.words[16] |= stored >> 28 << (4 * g);
    }
    return fields;
  }

  static void dequantize(const Fields& fields, float* out) {
    for (size_t first = 0; first < weights; first += 8) {
      const size_t g = first / 32, octet = first / 8 % 4;
      const auto scale = static_cast<float>(2 * (fields.words[16] >> (4 * g) & 15) + 1);
      const float step = static_cast<float>(Half{fields.halves[0]}) / 8 * scale;
      const auto magnitudes = static_cast<uint32_t>(codebook_nibbles[fields.words[2 * g] >> (8 * octet) & 255]);
      const uint32_t nibbles = magnitudes | (fields.words[2 * g + 1] >> octet & 0x11111111);
      for (size_t i = 0; i < 8; ++i)
        out[first + i] = step * static_cast<float>(level_of_nibble[nibbles >> nibble_at[i] & 15]);
    }
  }
};

}  // namespace tfx::detail

#endif

#ifdef TFX_FORMAT_DECODERS
namespace tfx::detail::HWY_NAMESPACE {

template <>
struct Decoder<IQ2_XXS> {
  static HWY_INLINE void levels(PanelBlock<IQ2_XXS> block, size_t run, RunLevels& out) {
    const Ints indices = block.words(2 * run), signs = block.words(2 * run + 1);
    const auto table = hn::LoadDup128(i8, IQ2_XXS::level_of_nibble.data());
    TFX_UNROLL
    for (size_t octet = 0; octet < 4; ++octet) {
      const Ints entries = hn::GatherIndex(i32, IQ2_XXS::codebook_nibbles.data(), bits_of(indices, 8 * octet, 255));
      const Ints nibbles = hn::Or(entries, bits_of(signs, octet, 0x11111111));
      out[2 * octet] = hn::BitCast(u8, hn::TableLookupBytes(table, bits_of(nibbles, 0, 0x0F0F0F0F)));
      out[2 * octet + 1] = hn::BitCast(u8, hn::TableLookupBytes(table, bits_of(nibbles, 4, 0x0F0F0F0F)));
    }
  }
  static HWY_INLINE Ints scales(PanelBlock<IQ2_XXS> block, size_t group) {
    return hn::Or(hn::ShiftLeft<1>(bits_of(block.words(16), 4 * group, 15)), hn::Set(i32, 1));
  }
  static HWY_INLINE Floats d(PanelBlock<IQ2_XXS> block) {
    return hn::Mul(load_floats<Half>(block.halves(0)), hn::Set(f32, 0.125F));
  }
};

}  // namespace tfx::detail::HWY_NAMESPACE
#endif
