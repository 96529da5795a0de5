#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tfx/text/sampling/logit_vectors.hpp"

namespace tfx::detail {

/// The functions that put candidates in order: the best first, and the lower token first among equals.
struct Ranking {
  using Entry = Candidates::Entry;

  static constexpr auto better = [](const Entry& a, const Entry& b) {
    return a.logit != b.logit ? a.logit > b.logit : a.token < b.token;
  };

  /// No logit may be NaN. `spare` is as long as `entries`, and is overwritten.
  static void sort(std::span<Entry> entries, std::span<Entry> spare) {
    if (entries.size() < 512) {
      std::ranges::sort(entries, better);
      return;
    }
    // A radix sort, by one byte after another of a number that falls as the logit rises.
    const auto digit = [](const Entry& entry, size_t byte) {
      const auto bits = std::bit_cast<uint32_t>(entry.logit + 0.0F);  // The sum turns -0 into 0.
      return (bits ^ ((bits >> 31) - 1) >> 1) >> 8 * byte & 255;
    };
    std::array<std::array<uint32_t, 256>, 4> starts{};
    for (const Entry& entry : entries) {
#pragma GCC unroll 4
      for (size_t byte = 0; byte < 4; ++byte) ++starts[byte][digit(entry, byte)];
    }
    for (size_t byte = 0; byte < 4; ++byte, std::swap(entries, spare)) {
      std::exclusive_scan(starts[byte].begin(), starts[byte].end(), starts[byte].begin(), 0U);
      for (const Entry& entry : entries) spare[starts[byte][digit(entry, byte)]++] = entry;
    }
    // It is stable, so equal logits are out of order only if a stage had reordered the tokens.
    if (!std::ranges::is_sorted(entries, better)) std::ranges::sort(entries, better);
  }

  /// Lists in order the candidates that are in and have a logit of `least` or more. It leaves `all()` as it is.
  static std::span<const Entry> list(Candidates& candidates, float least) {
    const std::span<const Entry> all = candidates.all();
    const std::span<Entry> room = candidates.spare(2 * all.size());
    const float bar = std::nextafter(least, -HUGE_VALF);
    size_t count = 0;
    for_each_above(all, bar, [&](size_t i) {
      room[count] = all[i];
      count += all[i].logit > bar ? 1 : 0;
    });
    sort(room.first(count), room.subspan(count, count));
    return room.first(count);
  }

  /// Leaves only the first `count` of the last `list`.
  static void keep(Candidates& candidates, size_t count) {
    candidates.entries_.assign(candidates.spare_.data(), candidates.spare_.data() + count);
  }
};

}  // namespace tfx::detail
