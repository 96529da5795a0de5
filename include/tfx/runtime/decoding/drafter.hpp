#pragma once

#include <cmath>

#include "tfx/runtime/session.hpp"

namespace tfx {

/// Guesses how `history` goes on. It fills the front of `draft` and returns how many tokens that is.
using Drafter = std::function<size_t(std::span<const Token> history, std::span<Token> draft)>;

/// Guesses that the latest tokens go on as they did the last time. It costs nothing, and suits text that quotes or
/// edits its prompt.
struct PromptLookup {
  size_t shortest = 3, longest = 8;  ///< tokens that must match, and beyond which a match is no better

  size_t operator()(std::span<const Token> history, std::span<Token> draft) const {
    size_t best_length = std::max<size_t>(shortest, 1) - 1, best_end = 0;
    for (size_t end = history.size(); end-- > 1 && best_length < longest;) {
      size_t length = 0;
      while (length < std::min(end, longest) && history[end - 1 - length] == history[history.size() - 1 - length]) {
        ++length;
      }
      if (length > best_length) best_length = length, best_end = end;
    }
    const size_t count = best_end == 0 ? 0 : std::min(draft.size(), history.size() - best_end);
    std::ranges::copy(history.subspan(best_end, count), draft.begin());
    return count;
  }
};

/// Guesses with a smaller model's best tokens, for as long as it is confident. Copies share one session.
class DraftModel {
 public:
  /// Throws unless the two models' tokens have the same spellings.
  DraftModel(const Model& draft, const Model& target, const SessionOptions& options = {}, float least_confidence = 0.6F)
      : session_(std::make_shared<Session>(draft, options)), least_confidence_(least_confidence) {
    const Tokenizer &ours = draft.tokenizer(), &theirs = target.tokenizer();
    for (Token token = 0; std::cmp_less(token, std::min(ours.size(), theirs.size())); ++token) {
      // Relatives add control tokens of their own, and pad differently.
      if (ours.is_control(token) || theirs.is_control(token) || ours.piece(token).empty() ||
          theirs.piece(token).empty()) {
        continue;
      }
      if (ours.piece(token) != theirs.piece(token)) {
        throw Error(ErrorCode::invalid_argument, "the draft model has another vocabulary: the token {} differs", token);
      }
    }
  }

  size_t operator()(std::span<const Token> history, std::span<Token> draft) const {
    const ModelInfo& info = session_->model().info();
    if (history.size() + draft.size() > info.context ||
        std::cmp_greater_equal(std::ranges::max(history), info.vocabulary)) {
      return 0;
    }
    std::span<const float> logits = session_->assign(history);
    session_->checkpoint();
    for (size_t count = 0; count < draft.size(); ++count) {
      if (count > 0) logits = session_->feed(draft[count - 1]);
      const auto best = std::ranges::max_element(logits);
      float weights = 0;  // 1 / the best token's probability
      for (const float logit : logits) weights += logit > *best - 12 ? std::exp(logit - *best) : 0;
      if (weights * least_confidence_ > 1) return count;
      draft[count] = static_cast<Token>(best - logits.begin());
    }
    return draft.size();
  }

 private:
  std::shared_ptr<Session> session_;
  float least_confidence_;
};

}  // namespace tfx
