#pragma once

#include <algorithm>

#include "tfx/text/calls/call_rules.hpp"
#include "tfx/text/tokenizer/token_index.hpp"

namespace tfx::detail {

/// A guide that leaves a reply free, but for each stretch from the head of a strict tool's call to the end of that
/// call.
class CallGuide {
 public:
  CallGuide(CallRules rules, Tokenizer tokenizer) : rules_(std::move(rules)), tokenizer_(std::move(tokenizer)) {}

  bool in_call() const { return guide_ != nullptr; }
  /// An empty mask allows all. Valid until the next call.
  TokenMask allowed() { return guide_ ? guide_->allowed() : TokenMask(); }

  /// Inside a call, one of the allowed tokens was chosen.
  void accept(Token token) {
    guide_->accept(token);
    leave_if_whole();
  }

  /// Outside a call, a token with this `piece` was chosen, and it completes these heads. Returns false, and takes no
  /// notice of the token, if it runs on into arguments that break the rules.
  bool enter(std::span<const CallHead> heads, std::string_view piece) {
    return std::ranges::all_of(heads, [&](const CallHead& head) { return enter(head, piece); });
  }

 private:
  bool enter(const CallHead& head, std::string_view piece) {
    guide_.reset();
    if (!tried_ || tried_head_.name != head.name || tried_head_.notation != head.notation) {
      tried_ = token_index(tokenizer_).ends.empty() ? nullptr : rules_->guide_after(head, tokenizer_);
      tried_head_ = head;
    }
    // Another token would not help if what came before it is wrong already.
    const size_t earlier = head.rest.size() - std::min(head.rest.size(), piece.size());
    if (!tried_ || !tried_->can_follow(head.rest.substr(0, earlier))) return true;
    if (!tried_->can_follow(head.rest)) return false;
    guide_ = std::move(tried_);
    guide_->follow(head.rest);
    leave_if_whole();
    return true;
  }

  void leave_if_whole() {
    const TokenMask mask = guide_->allowed();
    if (mask.empty() || allows(mask, token_index(tokenizer_).ends[0])) guide_.reset();
  }

  CallRules rules_;
  Tokenizer tokenizer_;
  std::unique_ptr<TextGuide> guide_;
  std::unique_ptr<TextGuide> tried_;  // Tokens that are turned down one after another share this, and its head.
  CallHead tried_head_{};
};

}  // namespace tfx::detail
