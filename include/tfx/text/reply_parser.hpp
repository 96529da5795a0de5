#pragma once

#include "tfx/text/calls/call_rules.hpp"
#include "tfx/text/completion.hpp"

namespace tfx {

/// The circumstances of a reply, from which its parser is made. It is valid only during that constructor.
struct ReplyContext {
  const Prompt& prompt;
  /// The text of the prompt's last few tokens, with control tokens spelt out. It shows where the template left off.
  std::string_view prompt_ending{};
  /// These are `GenerateOptions::calls`. A generation turns the calls that break them back into text.
  CallRules calls{};
};

/// A parser that sorts one assistant's turn, as it arrives, into reasoning, text and tool calls. A family whose replies
/// no `ReplyFormat` describes names its own with the option `Replies<Parser>`. Any other has `StandardReplyParser`.
class ReplyParser : detail::NonCopyable {
 public:
  ~ReplyParser() override = default;

  /// Takes the next piece of the reply, and appends to `out` whatever is certain by now. A piece is empty or has whole
  /// characters. The reader may empty `out` between calls. Calls need no ids, because the generation gives them theirs.
  virtual void push(std::string_view text, Completion& out) = 0;
  /// Appends all that has been held back, since the reply has ended.
  virtual void finish(Completion& out) = 0;

  /// Whether a control token with this spelling is to be pushed. The others never reach the parser.
  virtual bool reads(std::string_view /*spelling*/) const { return false; }
  /// Whether the reply is inside its reasoning. If that holds from the start, a constraint waits until it no longer
  /// does.
  virtual bool in_reasoning() const { return false; }
  /// The marker that would end the reasoning now. Without one, `max_reasoning_tokens` is refused.
  virtual std::string_view reasoning_closer() const { return {}; }
  /// The description of the reply, if there is one. With it, a constrained model may still begin to reason, and a
  /// forced call is in the model's own notation.
  virtual const ReplyFormat* format() const { return nullptr; }

  /// Finds the heads of the calls that `piece` would complete, if it were pushed after `before`, so that strict tools
  /// can be constrained from there on. Only the standard parser does this; the calls of another are checked once whole.
  virtual std::vector<detail::CallHead> heads_in(std::string_view /*before*/, std::string_view /*piece*/) { return {}; }
};

}  // namespace tfx
