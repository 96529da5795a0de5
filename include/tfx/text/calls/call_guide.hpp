#pragma once

#include <algorithm>

#include "tfx/text/calls/call_rules.hpp"

namespace tfx::detail {

inline bool allows(TokenMask mask, Token token) {
  const auto bit = static_cast<size_t>(token);
  return bit / 64 < mask.size() && (mask[bit / 64] >> bit % 64 & 1) != 0;
}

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
    const TokenMask mask = guide_->allowed();
    if (mask.empty() || std::ranges::any_of(ends_, [&](Token end) { return allows(mask, end); })) guide_.reset();
  }

  /// Outside a call, a token with this `piece` was chosen, and it completes these heads. Returns false, and takes no
  /// notice of the token, if it runs on into arguments that break the rules.
  bool enter(std::span<const CallHead> heads, std::string_view piece) {
    for (const CallHead& head : heads) {
      guide_ = guide_after(head);
      if (guide_ && guide_->allowed().empty()) guide_.reset();  // No arguments fit the schema.
      for (size_t i = piece.size() - head.rest; guide_ && i < piece.size(); ++i) {
        const std::optional<Token> byte = bytes_[static_cast<uint8_t>(piece[i])];
        if (byte && allows(guide_->allowed(), *byte)) {
          accept(*byte);
          continue;
        }
        guide_.reset();
        if (byte) return false;
      }
    }
    return true;
  }

 private:
  std::unique_ptr<Guide> guide_after(CallHead head) {
    if (ends_.empty()) survey_vocabulary();
    // A grammar can only spell a marker out, which is not how a model writes one that is a control token.
    const std::vector<Token> close = tokenizer_.encode(head.close, {.control = ControlTokens::parse});
    if (std::ranges::any_of(close, [&](Token token) { return tokenizer_.is_control(token); })) head.close = {};

    if (!latest_ || latest_->name != head.name || latest_->notation != head.notation || latest_->close != head.close) {
      constraint_ = rules_->constraint_after(head);
      latest_ = std::move(head);
    }
    return constraint_ && !ends_.empty() ? constraint_(tokenizer_) : nullptr;
  }

  void survey_vocabulary() {
    bytes_.resize(256);
    for (Token token = 0; std::cmp_less(token, tokenizer_.size()); ++token) {
      const std::string_view piece = tokenizer_.piece(token);
      if (tokenizer_.is_end(token)) {
        ends_.push_back(token);
      } else if (piece.size() == 1 && !tokenizer_.is_control(token)) {
        bytes_[static_cast<uint8_t>(piece[0])] = token;
      }
    }
  }

  CallRules rules_;
  Tokenizer tokenizer_;
  std::vector<Token> ends_;
  std::vector<std::optional<Token>> bytes_;  // A guide takes whole tokens, so part of one is fed to it as these.
  std::optional<CallHead> latest_;           // Tokens that are turned down one after another share their head.
  Constraint constraint_;                    // after `latest_`
  std::unique_ptr<Guide> guide_;
};

}  // namespace tfx::detail
