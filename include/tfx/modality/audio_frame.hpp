#pragma once

#include <array>

#include "tfx/core/config.hpp"

namespace tfx {

/// 80 ms of speech, as one code from each of Mimi's first codebooks.
struct AudioFrame {
  static constexpr size_t codebooks = 8, codebook_size = 2048;
  static constexpr size_t sample_rate = 24'000, samples = 1920;

  std::array<Token, codebooks> codes{};

  bool operator==(const AudioFrame&) const = default;
};

}  // namespace tfx
