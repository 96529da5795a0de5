#pragma once

#include "tfx/text/calls/call_reader.hpp"
#include "tfx/text/sampling/stop_strings.hpp"
#include "tfx/text/standard_reply_parser.hpp"

namespace tfx {

TFX_INLINE StandardReplyParser::StandardReplyParser(const ReplyContext& context, ReplyMarkers markers)
    : markers_(std::move(markers)),
      in_turn_(context.prompt.opens_turn),
      tools_(context.prompt.tools),
      rules_(context.calls) {
  const auto lacks_opening = [](const Pair& pair) { return pair.open.empty(); };
  if (lacks_opening(markers_.reasoning) || markers_.reasoning.close.empty() ||
      std::ranges::any_of(markers_.calls, lacks_opening)) {
    throw Error(ErrorCode::invalid_argument, "a marker of reasoning, or one that opens a call, is empty");
  }
  if (!in_turn_) return;
  after_marker_ =
      context.prompt.opens_reasoning || detail::strip_right(context.prompt_ending).ends_with(markers_.reasoning.open);
  part_ = after_marker_ ? Part::reasoning : Part::opening;
}

TFX_INLINE std::span<const ReplyMarkers::Pair> StandardReplyParser::call_markers() const {
  return std::span(markers_.calls).first(tools_.empty() ? 0 : markers_.calls.size());
}

TFX_INLINE bool StandardReplyParser::reads(std::string_view spelling) const {
  return (in_turn_ && (spelling == markers_.reasoning.open || spelling == markers_.reasoning.close)) ||
         (!tools_.empty() && (spelling == detail::mistral_id || spelling == detail::mistral_arguments)) ||
         std::ranges::any_of(call_markers(), [&](const Pair& markers) {
           return spelling == markers.open || spelling == markers.close;
         });
}

TFX_INLINE std::vector<detail::CallHead> StandardReplyParser::heads_in(std::string_view before,
                                                                       std::string_view piece) {
  if (in_reasoning() || piece.find_first_of("\"'(>]") == std::string_view::npos) return {};
  std::string_view text = ahead_.assign(held_).append(cut_).append(before).append(piece);
  // A long call is read again only where a tool has just been named.
  const auto just_named = [&](const Tool& tool) {
    constexpr size_t longest_gap = 128;  // between a name and the end of its head
    const size_t reach = std::min(text.size(), tool.name.size() + longest_gap + piece.size());
    return text.find(tool.name, text.size() - reach) != std::string_view::npos;
  };
  if (std::ranges::none_of(tools_, just_named)) return {};

  // A marker inside a marked call is part of an argument.
  const bool marked = !call_.open.empty() && part_ == Part::call;
  CallMarkers markers = marked ? call_ : CallMarkers{};
  size_t start = marked ? text.find(call_.open) + call_.open.size() : 0;
  for (const Pair& other : marked ? std::span<const Pair>() : call_markers()) {
    const size_t at = text.rfind(other.open);
    if (at != std::string_view::npos && at >= start)
      start = at + other.open.size(), markers = {other.open, other.close};
  }
  text = detail::strip_left(text.substr(start));
  if (start == 0 && (part_ == Part::text || !(text.starts_with('{') || text.starts_with('[')))) return {};

  std::vector<detail::CallHead> heads = detail::CallReader(text, tools_).heads();
  std::erase_if(heads, [&](const detail::CallHead& head) { return head.rest >= piece.size(); });
  for (detail::CallHead& head : heads) head.close = text.starts_with('[') ? "" : markers.close;
  return heads;
}

TFX_INLINE void StandardReplyParser::push(std::string_view text, Completion& out) {
  cut_ += text;
  cut_.erase(0, detail::append_repaired(held_, cut_, true));
  for (bool moved = true; moved;) {
    skip_blanks();
    switch (part_) {
      case Part::opening: moved = read_opening(); break;
      case Part::reasoning: moved = read_reasoning(out); break;
      case Part::first_words: moved = read_first_words(); break;
      case Part::text: moved = read_text(out); break;
      case Part::call: moved = read_call(out); break;
    }
  }
}

TFX_INLINE void StandardReplyParser::finish(Completion& out) {
  cut_.erase(0, detail::append_repaired(held_, cut_));
  if (part_ == Part::call && add_calls(held_calls(held_.size()), out)) held_.clear();
  if (part_ == Part::call && !held_.empty() && call_.open.empty()) {  // It was text, in which markers may follow.
    part_ = Part::text;
    push({}, out);
    return finish(out);
  }
  release(held_.size(), in_reasoning() ? out.reasoning : out.text);
}

TFX_INLINE bool StandardReplyParser::read_opening() {
  const std::string_view start = detail::strip_left(held_);
  if (start.size() < markers_.reasoning.open.size() && markers_.reasoning.open.starts_with(start)) return false;
  after_marker_ = start.starts_with(markers_.reasoning.open);
  part_ = after_marker_ ? Part::reasoning : Part::first_words;
  if (after_marker_) held_.erase(0, held_.size() - start.size() + markers_.reasoning.open.size());
  return true;
}

TFX_INLINE bool StandardReplyParser::read_reasoning(Completion& out) {
  const size_t close = held_.find(markers_.reasoning.close);
  const size_t end = std::min(close, held_.size() - detail::unfinished(held_, markers_.reasoning.close));
  release(detail::strip_right(std::string_view(held_).substr(0, end)).size(), out.reasoning);
  if (close == std::string::npos) return false;
  held_.erase(0, held_.find(markers_.reasoning.close) + markers_.reasoning.close.size());
  part_ = Part::first_words;
  return after_marker_ = true;
}

/// Llama 3 writes a call with no marker at all.
TFX_INLINE bool StandardReplyParser::read_first_words() {
  const std::string_view start = detail::strip_left(held_);
  if (start.empty()) return false;
  part_ = !tools_.empty() && (start[0] == '{' || start[0] == '[') ? Part::call : Part::text;
  return true;
}

TFX_INLINE bool StandardReplyParser::read_text(Completion& out) {
  size_t open = std::string::npos, doubtful = 0;
  for (const Pair& markers : call_markers()) {
    if (const size_t at = held_.find(markers.open); at < open) open = at, call_ = {markers.open, markers.close};
    doubtful = std::max(doubtful, detail::unfinished(held_, markers.open));
  }
  const std::string_view before = std::string_view(held_).substr(0, std::min(open, held_.size() - doubtful));
  release(tools_.empty() ? before.size() : detail::strip_right(before).size(), out.text);
  if (open == std::string::npos) return false;
  part_ = Part::call;
  searched_ = 0;
  return true;
}

/// A closing marker may stand inside an argument, so only one that makes the call parse counts.
TFX_INLINE bool StandardReplyParser::read_call(Completion& out) {
  if (call_.close.empty()) return false;
  for (size_t close = 0; (close = held_.find(call_.close, searched_)) != std::string::npos;) {
    searched_ = close + call_.close.size();
    std::vector<ToolCall> calls = held_calls(close);
    if (calls.empty()) continue;
    after_marker_ = add_calls(std::move(calls), out);
    if (!after_marker_) out.text.append(held_, 0, searched_);
    held_.erase(0, searched_);
    part_ = Part::text;
    return true;
  }
  return false;
}

TFX_INLINE std::vector<ToolCall> StandardReplyParser::held_calls(size_t size) const {
  try {
    return detail::CallReader(detail::strip_left(std::string_view(held_).substr(0, size)).substr(call_.open.size()),
                              tools_)
        .calls();
  } catch (const Error&) {
    return {};
  }
}

TFX_INLINE bool StandardReplyParser::add_calls(std::vector<ToolCall> calls, Completion& out) const {
  const auto counts = [&](const ToolCall& call) {
    const bool meant = !call_.open.empty() || std::ranges::count(tools_, call.name, &Tool::name) > 0;
    return meant && (!rules_ || rules_->admits(call));
  };
  if (calls.empty() || !std::ranges::all_of(calls, counts)) return false;
  std::ranges::move(calls, std::back_inserter(out.tool_calls));
  return true;
}

TFX_INLINE void StandardReplyParser::release(size_t count, std::string& to) {
  to.append(held_, 0, count);
  held_.erase(0, count);
}

TFX_INLINE void StandardReplyParser::skip_blanks() {
  if (!after_marker_) return;
  held_.erase(0, held_.size() - detail::strip_left(held_).size());
  after_marker_ = held_.empty();
}

}  // namespace tfx
