#pragma once

#include <bit>

#include "tfx/core/config.hpp"

namespace tfx::detail {

/// An IEEE binary16 number, as storage. Conversions round to nearest even.
struct Half {
  uint16_t bits;

  static Half from(float value) {
    const auto word = std::bit_cast<uint32_t>(value);
    const uint32_t sign = (word >> 16) & 0x8000U;
    const uint32_t magnitude = word & 0x7fffffffU;
    const auto signed_half = [&](uint32_t rest) { return Half{static_cast<uint16_t>(sign | rest)}; };
    if (magnitude > 0x7f800000U) return signed_half(0x7e00);   // NaN
    if (magnitude >= 0x477ff000U) return signed_half(0x7c00);  // 65520 and above round to infinity
    if (magnitude < 0x38800000U) {  // Subnormal: floats near 0.5 are 2^-24 apart, so this addition does the rounding.
      return signed_half(std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) & 0x7ffU);
    }
    return signed_half((magnitude - (112U << 23) + 0xfffU + ((magnitude >> 13) & 1U)) >> 13);
  }

  explicit operator float() const {
    const uint32_t magnitude = bits & 0x7fffU;
    float value = static_cast<float>(magnitude) * 0x1p-24F;  // subnormal
    if (magnitude >= 0x400) {
      value = std::bit_cast<float>((magnitude << 13) + ((magnitude >= 0x7c00 ? 224U : 112U) << 23));
    }
    return (bits & 0x8000U) != 0 ? -value : value;
  }
};

/// The upper half of a float, as storage. Conversions round to nearest even.
struct BFloat {
  uint16_t bits;

  static BFloat from(float value) {
    const auto word = std::bit_cast<uint32_t>(value);
    if ((word & 0x7fffffffU) > 0x7f800000U) return {0x7fc0};
    return {static_cast<uint16_t>((word + 0x7fffU + ((word >> 16) & 1U)) >> 16)};
  }

  explicit operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
};

}  // namespace tfx::detail
