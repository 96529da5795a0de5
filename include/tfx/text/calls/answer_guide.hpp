#pragma once

#include "tfx/text/calls/marker_guide.hpp"
#include "tfx/text/reply_parser.hpp"

namespace tfx::detail {

/// A constraint's guide within a reply. It lets the model reason first, and has it write the markers that the reply's
/// format puts before an answer. The constraint holds from there on.
class AnswerGuide {
 public:
  /// `constraint` has made `guide`, and may have to make another.
  AnswerGuide(std::unique_ptr<Guide> guide, Constraint constraint, Tokenizer tokenizer, const ReplyParser& parser)
      : guide_(std::move(guide)),
        constraint_(std::move(constraint)),
        tokenizer_(std::move(tokenizer)),
        parser_(&parser),
        reasons_(parser.in_reasoning()),
        markers_(tokenizer_) {
    const ReplyFormat* format = parser.format();
    if (format == nullptr) return;
    const std::string answer = guide_->adopt(*format) ? "" : format->answer;
    after_reasoning_ = format->next_message + answer;
    if (reasons_) return;
    markers_.require(answer);
    for (const ReplyFormat::Markers& reasoning : format->reasoning) {
      if (!format->answer.empty() || begins_with_tag(reasoning.open)) openers_.push_back(reasoning.open);
    }
  }

  /// Whether the constraint's own text has yet to begin.
  bool waits() const { return reasons_ || !markers_.is_done(); }
  /// Whether the next token has to be offered to `opens_reasoning`.
  bool may_reason() const { return !openers_.empty(); }

  /// Takes the token that the model would draw if it were free. If that begins reasoning, or may yet, it counts as
  /// chosen.
  bool opens_reasoning(Token token) {
    const std::string_view piece = std::cmp_less(token, tokenizer_.size()) ? tokenizer_.piece(token) : "";
    const std::string text = shared_ + std::string(piece);
    std::erase_if(openers_, [&](const std::string& opener) { return piece.empty() || !opener.starts_with(text); });
    if (openers_.empty()) return false;
    const bool has_channels = !after_reasoning_.empty();
    if (has_channels && text != openers_[0] && allows(allowed(), token)) {
      shared_ = text;
      return true;
    }
    const std::string rest = std::exchange(openers_, {})[0].substr(shared_.size());
    if (text.size() < 2 || (!has_channels && !is_tag(piece))) return false;
    if (!shared_.empty()) {  // The guide may have followed what has turned out not to be its text.
      guide_ = constraint_(tokenizer_);
      guide_->adopt(*parser_->format());
    }
    markers_.require(rest);
    return reasons_ = true;
  }

  /// An empty mask ends the text. It is valid until the next call.
  TokenMask allowed() {
    if (reasons_ && markers_.is_done() && !parser_->in_reasoning()) {
      reasons_ = false;
      markers_.require(after_reasoning_);
    }
    return waits() ? markers_.allowed() : guide_->allowed();
  }

  void accept(Token token) { waits() ? markers_.accept(token) : guide_->accept(token); }

 private:
  static bool is_tag(std::string_view piece) { return piece.ends_with('>') || piece.ends_with(']'); }

  /// Whether the vocabulary has one token for the marker's first tag. A model that spells it out does not reason.
  bool begins_with_tag(const std::string& marker) const {
    const std::vector<Token> tokens = tokenizer_.encode(marker, {.control = ControlTokens::parse});
    return !tokens.empty() && (tokens.size() == 1 || is_tag(tokenizer_.piece(tokens[0])));
  }

  std::unique_ptr<Guide> guide_;
  Constraint constraint_;
  Tokenizer tokenizer_;
  const ReplyParser* parser_;
  bool reasons_;
  MarkerGuide markers_;
  std::string after_reasoning_;
  std::vector<std::string> openers_;
  std::string shared_;  // The reply so far, while it could begin both the reasoning and the answer.
};

}  // namespace tfx::detail
