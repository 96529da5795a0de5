#pragma once

#include "tfx/text/reply_parser.hpp"

namespace tfx {

/// The markers that enclose reasoning and tool calls. The defaults serve Qwen, Hermes, LFM2, Llama 3 and Mistral.
struct ReplyMarkers {
  struct Pair {
    std::string open, close;
  };

  Pair reasoning{"<think>", "</think>"};
  /// A call without a closing marker lasts to the end of the reply.
  std::vector<Pair> calls{{"<tool_call>", "</tool_call>"},
                          {"<|tool_call_start|>", "<|tool_call_end|>"},
                          {"<|python_tag|>", ""},
                          {"[TOOL_CALLS]", ""}};
};

/// The parser of replies that begin with optional reasoning, and have calls in JSON, Python or Qwen's tags among their
/// text. A call that does not parse, or breaks the rules, stays text. What follows a prompt that opens no turn is all
/// text. A family that differs only in its markers can derive from this class and pass its own.
class StandardReplyParser : public ReplyParser {
 public:
  /// Throws if a marker is empty, other than one that closes a call.
  explicit StandardReplyParser(const ReplyContext& context, ReplyMarkers markers = {});

  void push(std::string_view text, Completion& out) override;
  void finish(Completion& out) override;
  bool reads(std::string_view spelling) const override;
  bool in_reasoning() const override { return part_ == Part::reasoning; }
  std::string_view reasoning_opener() const override {
    return part_ == Part::opening ? markers_.reasoning.open : std::string_view();
  }
  std::vector<detail::CallHead> heads_in(std::string_view before, std::string_view piece) override;

 private:
  enum class Part : uint8_t { opening, reasoning, first_words, text, call };

  using Pair = ReplyMarkers::Pair;

  /// A view of the pair that encloses a call. Both are empty for a call without markers.
  struct CallMarkers {
    std::string_view open, close;
  };

  std::span<const Pair> call_markers() const;
  /// Each returns whether it went on to another part.
  bool read_opening();
  bool read_reasoning(Completion& out);
  bool read_first_words();
  bool read_text(Completion& out);
  bool read_call(Completion& out);

  /// Returns the calls in the first `size` bytes that are held, or none if they do not parse.
  std::vector<ToolCall> held_calls(size_t size) const;
  bool add_calls(std::vector<ToolCall> calls, Completion& out) const;
  void release(size_t count, std::string& to);
  void skip_blanks();

  ReplyMarkers markers_;
  Part part_ = Part::text;
  bool in_turn_;
  bool after_marker_ = false;  // Blanks that follow a marker are layout.
  std::vector<Tool> tools_;
  CallRules rules_;
  CallMarkers call_;
  std::string cut_;  // This is the start of a character, which may yet turn out to be a blank.
  std::string held_;
  size_t searched_ = 0;  // This much of `held_` has been searched for the end of a call.
  std::string ahead_;    // Without this, `heads_in` would allocate for every token.
};

}  // namespace tfx

#ifndef TFX_COMPILED
#include "tfx/text/standard_reply_parser-inl.hpp"
#endif
