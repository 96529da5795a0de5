#pragma once

#include <algorithm>

#include "tfx/runtime/decoding/prompt_lookup.hpp"

namespace tfx {

/// It needs no index: it reads four bytes for each position, where the step that follows reads the whole cache.
TFX_INLINE PromptLookup::Match PromptLookup::find(std::span<const Token> history) const {
  Match best;
  const size_t size = history.size();
  for (size_t end = size, needed = std::max<size_t>(shortest, 1); end-- > needed && needed <= longest;) {
    // A better match must agree at both of its ends, which rules out nearly every place at once.
    if (((history[end - 1] ^ history[size - 1]) | (history[end - needed] ^ history[size - needed])) != 0) continue;
    size_t length = 1;
    while (length < std::min(end, longest) && history[end - 1 - length] == history[size - 1 - length]) ++length;
    if (length < needed) continue;
    best = {end, length};
    needed = length + 1;
  }
  return best;
}

}  // namespace tfx
