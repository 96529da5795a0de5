#pragma once

#include <span>

#include "tfx/core/config.hpp"

namespace tfx {

/// A drafter that guesses that the latest tokens go on as they did the last time. It costs next to nothing, and suits
/// text that quotes or edits its prompt.
struct PromptLookup {
  /// At least `shortest` tokens must match, and a match beyond `longest` counts as no better.
  size_t shortest = 2, longest = 64;

  /// An earlier place where a history's last `length` tokens stand, before the position `end`.
  struct Match {
    size_t end = 0, length = 0;

    /// Fills `draft` with what followed there. Where that reaches the end of the history, it repeats.
    void copy_to(std::span<const Token> history, std::span<Token> draft) const {
      for (size_t i = 0; i < draft.size(); ++i) draft[i] = history[end + i % (history.size() - end)];
    }
  };

  /// Returns the latest of the longest matches, or one of length 0.
  Match find(std::span<const Token> history) const;

  size_t operator()(std::span<const Token> history, std::span<Token> draft) const {
    const Match match = find(history);
    if (match.length == 0) return 0;
    match.copy_to(history, draft);
    return draft.size();
  }
};

}  // namespace tfx

#ifndef TFX_COMPILED
#include "tfx/runtime/decoding/prompt_lookup-inl.hpp"
#endif
