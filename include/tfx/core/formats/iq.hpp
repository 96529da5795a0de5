#pragma once

// The formats with a codebook of vectors, as GGUF stores them. Each takes its fields apart, for `VectorCodes`.

#include "tfx/core/formats/codebooks.hpp"
#include "tfx/core/formats/vector_codes.hpp"

namespace tfx::detail {

/// Completes seven signs with the eighth, which makes the number of minus signs even.
constexpr uint8_t with_parity(uint32_t signs) {
  signs &= 127;
  return static_cast<uint8_t>(signs | (0x6996U >> ((signs ^ signs >> 4) & 15) & 1) << 7);
}

/// Seven signs for each of the four octets of a group, and then the group's scale.
struct SignsAndScale {
  Bytes<4> bytes;

  void read(size_t group, auto& parts) const {
    const uint32_t word = word_at(bytes.data());
    for (size_t octet = 0; octet < 4; ++octet) parts.signs[4 * group + octet] = with_parity(word >> 7 * octet);
    parts.scales[group] = static_cast<uint8_t>(word >> 28);
  }
};

struct IQ1_S : VectorCodes<Iq1SCodebook, 32, 8> {
  static constexpr uint32_t id = 19;
  static constexpr std::string_view name = "IQ1_S";
  Half d;
  Bytes<32> low;
  std::array<uint16_t, 8> rest;  // for each group: three high bits of each index, three of scale, and one sign

  Fields repack() const {
    Parts parts{.d = d, .low = low};
    for (size_t g = 0; g < groups; ++g) {
      for (size_t k = 0; k < 4; ++k) {
        parts.high[4 * g + k] = static_cast<uint8_t>((rest[g] >> 3 * k & 7) | rest[g] >> 15 << 3);
      }
      parts.scales[g] = rest[g] >> 12 & 7;
    }
    return lay_out(parts);
  }
};

struct IQ1_M : VectorCodes<Iq1SCodebook, 16, 8> {
  static constexpr uint32_t id = 29;
  static constexpr std::string_view name = "IQ1_M";
  Bytes<32> low;
  Bytes<16> high;
  std::array<uint16_t, 4> scales;  // four scales of three bits, and then a nibble of d

  Fields repack() const {
    Parts parts{.low = low};
    Field<4, 1>::read(high, parts.high);
    for (size_t g = 0; g < groups; ++g) parts.scales[g] = scales[g / 4] >> (g % 4 * 3) & 7;
    for (size_t i = 0; i < 4; ++i) parts.d.bits |= static_cast<uint16_t>(scales[i] >> 12 << 4 * i);
    return lay_out(parts);
  }
};

struct IQ2_XXS : VectorCodes<Iq2XxsCodebook, 32, 8> {
  static constexpr uint32_t id = 16;
  static constexpr std::string_view name = "IQ2_XXS";
  struct Group {
    Bytes<4> indices;
    SignsAndScale rest;
  };
  Half d;
  std::array<Group, 8> stored;

  Fields repack() const {
    Parts parts{.d = d};
    for (size_t g = 0; g < groups; ++g) {
      std::ranges::copy(stored[g].indices, &parts.low[4 * g]);
      stored[g].rest.read(g, parts);
    }
    return lay_out(parts);
  }
};

struct IQ2_XS : VectorCodes<Iq2XsCodebook, 16, 8> {
  static constexpr uint32_t id = 17;
  static constexpr std::string_view name = "IQ2_XS";
  Half d;
  std::array<uint16_t, 32> octets;  // an index of nine bits, and then seven signs
  Bytes<8> scales;

  Fields repack() const {
    Parts parts{.d = d};
    for (size_t i = 0; i < vectors; ++i) {
      parts.low[i] = static_cast<uint8_t>(octets[i]);
      parts.high[i] = octets[i] >> 8 & 1;
      parts.signs[i] = with_parity(octets[i] >> 9U);
    }
    Field<4, 1>::read(scales, parts.scales);
    return lay_out(parts);
  }
};

struct IQ2_S : VectorCodes<Iq2SCodebook, 16, 8> {
  static constexpr uint32_t id = 22;
  static constexpr std::string_view name = "IQ2_S";
  Half d;
  Bytes<32> low, signs;
  Bytes<8> high, scales;

  Fields repack() const {
    Parts parts{.d = d, .low = low, .signs = signs};
    Field<2, 1>::read(high, parts.high);
    Field<4, 1>::read(scales, parts.scales);
    return lay_out(parts);
  }
};

struct IQ3_XXS : VectorCodes<Iq3XxsCodebook, 32, 4> {
  static constexpr uint32_t id = 18;
  static constexpr std::string_view name = "IQ3_XXS";
  Half d;
  Bytes<64> indices;
  std::array<SignsAndScale, 8> rest;

  Fields repack() const {
    Parts parts{.d = d, .low = indices};
    for (size_t g = 0; g < groups; ++g) rest[g].read(g, parts);
    return lay_out(parts);
  }
};

struct IQ3_S : VectorCodes<Iq3SCodebook, 32, 1> {
  static constexpr uint32_t id = 21;
  static constexpr std::string_view name = "IQ3_S";
  Half d;
  Bytes<64> low;
  Bytes<8> high;
  Bytes<32> signs;
  Bytes<4> scales;

  Fields repack() const {
    Parts parts{.d = d, .low = low, .signs = signs};
    Field<1, 1>::read(high, parts.high);
    Field<4, 1>::read(scales, parts.scales);
    return lay_out(parts);
  }
};

}  // namespace tfx::detail
