#pragma once

#include "tfx/text/calls/call_rules.hpp"
#include "tfx/text/completion.hpp"

namespace tfx::detail {

/// Sorts an assistant's turn, as it arrives, into reasoning, text and tool calls. A call that does not parse, or
/// breaks the rules, stays text. What follows a prompt that opens no turn is all text. Calls get no ids here.
class ReplyParser {
 public:
  explicit ReplyParser(const Prompt& prompt, CallRules rules = {});

  /// Whether a control token with this spelling has to be pushed.
  bool reads(std::string_view spelling) const;
  bool in_reasoning() const { return part_ == Part::reasoning; }

  /// The heads of calls that `piece` would complete, if it were pushed after `before`.
  std::vector<CallHead> heads_in(std::string_view before, std::string_view piece);

  void push(std::string_view text, Completion& out);
  void finish(Completion& out);

 private:
  enum class Part : uint8_t { opening, reasoning, first_words, text, call };

  struct Markers {
    std::string_view open, close;  // Without a closing one, the call lasts to the end.
  };

  std::span<const Markers> call_markers() const;
  /// Each returns whether it went on to another part.
  bool read_opening();
  bool read_reasoning(Completion& out);
  bool read_first_words();
  bool read_text(Completion& out);
  bool read_call(Completion& out);

  /// Those in the first `size` bytes that are held; none if they do not parse.
  std::vector<ToolCall> held_calls(size_t size) const;
  bool add_calls(std::vector<ToolCall> calls, Completion& out) const;
  void release(size_t count, std::string& to);
  void skip_blanks();

  Part part_;
  bool in_turn_;
  bool after_marker_;  // Blanks that follow a marker are layout.
  std::vector<Tool> tools_;
  CallRules rules_;
  Markers call_;
  std::string cut_;  // The start of a character, which may yet turn out to be a blank.
  std::string held_;
  size_t searched_ = 0;  // of `held_`, for the end of a call
  std::string ahead_;    // for `heads_in`, which would otherwise allocate for every token
};

}  // namespace tfx::detail

#ifndef TFX_COMPILED
#include "tfx/text/reply_parser-inl.hpp"
#endif
