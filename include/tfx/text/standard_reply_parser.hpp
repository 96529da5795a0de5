#pragma once

#include "tfx/text/reply_parser.hpp"

namespace tfx {
namespace detail {
class ReplyScanner;
}

/// The parser of replies that a `ReplyFormat` describes. A call that does not parse, or breaks the rules, stays text.
/// What follows a prompt that opens no turn has no reasoning.
class StandardReplyParser final : public ReplyParser {
 public:
  /// Without a `format`, it takes the prompt's. Throws for a format that cannot be read, and names the rule.
  explicit StandardReplyParser(const ReplyContext& context, std::shared_ptr<const ReplyFormat> format = {});
  ~StandardReplyParser() override;

  void push(std::string_view text, Completion& out) override;
  void finish(Completion& out) override;
  bool reads(std::string_view spelling) const override;
  bool in_reasoning() const override;
  std::string_view reasoning_closer() const override;
  const ReplyFormat* format() const override;
  std::vector<detail::CallHead> heads_in(std::string_view before, std::string_view piece) override;

 private:
  std::unique_ptr<detail::ReplyScanner> scanner_;
  bool in_turn_;
  std::string recent_;  // Without this, `heads_in` would allocate for every token.
};

}  // namespace tfx

#ifndef TFX_COMPILED
#include "tfx/text/standard_reply_parser-inl.hpp"
#endif
