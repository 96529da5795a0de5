#pragma once

#include <numeric>

#include "tfx/backend/checks.hpp"
#include "tfx/backend/cpu/cpu.hpp"
#include "tfx/backend/kernel.hpp"

namespace tfx::op {

/// Lists the best logits of each row in the order of their tokens, and then those tokens, as floats. Of equal logits
/// the earlier wins, and NaN counts as -infinity.
struct Shortlist {
  static constexpr size_t longest = 256;

  Rows logits, out;

  /// The number of tokens that each row keeps.
  constexpr size_t length() const { return out.width / 2; }

  void operands(Operands& operands) {
    operands.read(logits);
    operands.overwrite(out);
  }
  void check() const {
    detail::require_shape("Shortlist", out, logits.count, 2 * length());
    detail::require(length() > 0 && length() <= std::min(longest, logits.width) && logits.width <= size_t{1} << 24,
                    "Shortlist", "it can have from 1 to 256 tokens, and no more than the vocabulary");
  }
  void run(Cpu& cpu) const {
    cpu.for_rows(logits.count, 8 * logits.width, [&](size_t row, Scratch& scratch) {
      const auto value = [&](uint32_t token) { return std::max(-HUGE_VALF, logits[row][token]); };
      const std::span<uint32_t> tokens = scratch.take<uint32_t>(logits.width), best = tokens.first(length());
      std::iota(tokens.begin(), tokens.end(), 0);
      std::ranges::partial_sort(tokens, best.end(), {}, [&](uint32_t t) { return std::pair(-value(t), t); });
      std::ranges::sort(best);
      for (size_t i = 0; i < best.size(); ++i) {
        out[row][i] = value(best[i]);
        out[row][best.size() + i] = static_cast<float>(best[i]);
      }
    });
  }
};

}  // namespace tfx::op
