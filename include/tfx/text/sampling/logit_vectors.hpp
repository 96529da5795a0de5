#pragma once

// Passes over a whole vocabulary, four logits at a time. The compiler's own vectors need no dispatch by target.

#include <array>
#include <cstring>
#include <numbers>

#include "tfx/text/sampling/candidates.hpp"

namespace tfx::detail {

using Logits4 = float __attribute__((vector_size(16)));
using Integers4 = int32_t __attribute__((vector_size(16)));

inline Logits4 load_logits(const float* first) {
  Logits4 logits;
  std::memcpy(&logits, first, sizeof logits);
  return logits;
}

inline Logits4 load_logits(const Candidates::Entry* first) {
  Logits4 low, high;
  std::memcpy(&low, first, sizeof low);
  std::memcpy(&high, first + 2, sizeof high);
  return __builtin_shufflevector(low, high, 1, 3, 5, 7);
}

/// Calls `visit(i)` in order for at least those of `items`, which are logits or entries, that are above `bar`. It may
/// raise the bar.
template <class Item, class Visit>
void for_each_above(std::span<Item> items, const float& bar, const Visit& visit) {
  constexpr size_t block = 16;
  size_t first = 0;
  for (; first + block <= items.size(); first += block) {
    Integers4 above{};
#pragma GCC unroll 4
    for (size_t i = 0; i < block; i += 4) above |= load_logits(&items[first + i]) > bar;
    if (const auto halves = std::bit_cast<std::array<uint64_t, 2>>(above); (halves[0] | halves[1]) == 0) continue;
    for (size_t i = first; i < first + block; ++i) visit(i);
  }
  for (; first < items.size(); ++first) visit(first);
}

/// Returns exp(x) for x <= 0, with a relative error under 4e-7. Below -80, and for NaN, it returns exp(-80).
inline Logits4 rough_exp(Logits4 x) {
  x = x > -80.0F ? x : Logits4{} - 80.0F;
  const Integers4 exponent = __builtin_convertvector(x * std::numbers::log2e_v<float> - 0.5F, Integers4);
  // The first part of ln 2 has so few bits that its product is exact.
  constexpr float ln2_head = 355.0F / 512, ln2_rest = static_cast<float>(std::numbers::ln2 - ln2_head);
  const Logits4 n = __builtin_convertvector(exponent, Logits4), r = x - n * ln2_head - n * ln2_rest;
  Logits4 series = Logits4{} + 1 / 5040.0F;
#pragma GCC unroll 7
  for (const float factorial : {720.0F, 120.0F, 24.0F, 6.0F, 2.0F, 1.0F, 1.0F}) series = series * r + 1 / factorial;
  return series * std::bit_cast<Logits4>((exponent + 127) << 23);
}

}  // namespace tfx::detail
