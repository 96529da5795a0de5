#pragma once

#include <algorithm>
#include <array>
#include <type_traits>

#include "tfx/core/half.hpp"

namespace tfx::detail {

/// The arithmetic of a block format, apart from how its bits are stored. Weight i, in group g, is
///
///     d * scale[g] * level(code[i]) - dmin * minimum[g]
///
/// Dequantising, quantising, repacking and the dot products are all derived from this description.
struct Coding {
  size_t block = 32;                  ///< Weights that share `d` and `dmin`.
  size_t group = 32;                  ///< Weights that share a scale and a minimum; both are 1 in a block of one group.
  size_t bits = 4;                    ///< Per code.
  int zero = 0;                       ///< level(code) = code - zero, unless there is a codebook.
  bool minima = false;                ///< Without minima, `dmin` is 0.
  int scale_limit = 1;                ///< The largest magnitude of a scale or a minimum.
  bool bfloat_d = false;              ///< `d` needs the exponent range of a float.
  std::array<int8_t, 16> codebook{};  ///< The levels of 4-bit codes.

  constexpr size_t groups() const { return block / group; }
  constexpr bool has_codebook() const { return codebook[1] != 0; }
  constexpr int level(size_t code) const { return has_codebook() ? codebook[code] : static_cast<int>(code) - zero; }
  constexpr int lowest() const { return has_codebook() ? std::ranges::min(codebook) : -zero; }
  constexpr int highest() const { return has_codebook() ? std::ranges::max(codebook) : (1 << bits) - 1 - zero; }
};

/// One block, unpacked to a byte per code.
template <Coding coding>
struct Codes {
  std::conditional_t<coding.bfloat_d, BFloat, Half> d{};
  Half dmin{};
  std::array<int8_t, coding.groups()> scale{1};
  std::array<uint8_t, coding.groups()> minimum{1};
  std::array<uint8_t, coding.block> code{};

  void dequantize(float* out) const {
    for (size_t g = 0; g < coding.groups(); ++g) {
      const float step = static_cast<float>(d) * static_cast<float>(scale[g]);
      const float floor = static_cast<float>(dmin) * static_cast<float>(minimum[g]);
      for (size_t i = g * coding.group; i < (g + 1) * coding.group; ++i) {
        out[i] = step * static_cast<float>(coding.level(code[i])) - floor;
      }
    }
  }
};

}  // namespace tfx::detail
