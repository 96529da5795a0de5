#pragma once

// The types that files hold beside their weights: indices, masks, and the raw parts of other programs' quantisations.
// A family's mapping can read, convert or drop such a tensor. No kernel multiplies by one.

#include <cmath>

#include "tfx/core/half.hpp"

namespace tfx::detail {

/// The id of a type that only safetensors has.
inline constexpr uint32_t no_gguf_id = UINT32_MAX;

/// The upper byte of an F16.
struct FloatE5M2 {
  uint8_t bits;
  explicit operator float() const { return static_cast<float>(Half{static_cast<uint16_t>(bits << 8)}); }
};

/// A power of two, which MX formats use as a scale.
struct FloatE8M0 {
  uint8_t bits;
  explicit operator float() const { return bits == 255 ? NAN : std::ldexp(1.0F, bits - 127); }
};

/// A block of one plain value.
template <class T>
struct Element {
  T value;
};

}  // namespace tfx::detail
