#pragma once

#include "tfx/text/calls/known_formats.hpp"
#include "tfx/text/calls/reply_scanner.hpp"
#include "tfx/text/standard_reply_parser.hpp"

namespace tfx {

TFX_INLINE StandardReplyParser::StandardReplyParser(const ReplyContext& context,
                                                    std::shared_ptr<const ReplyFormat> format)
    : in_turn_(context.prompt.opens_turn) {
  if (!format && in_turn_) format = context.prompt.format;
  if (format) detail::check_format(*format);
  if (!format) format = detail::standard_format();
  const ReplyFormat::Markers* open = detail::reasoning_opened_by(context.prompt_ending, *format);
  if (open == nullptr && context.prompt.opens_reasoning && !format->reasoning.empty()) open = format->reasoning.data();
  scanner_ = std::make_unique<detail::ReplyScanner>(
      std::make_shared<detail::ReplySetting>(std::move(format), context.prompt.tools, context.calls), in_turn_, open);
}

TFX_INLINE StandardReplyParser::~StandardReplyParser() = default;

TFX_INLINE void StandardReplyParser::push(std::string_view text, Completion& out) { scanner_->push(text, false, out); }
TFX_INLINE void StandardReplyParser::finish(Completion& out) { scanner_->push({}, true, out); }

TFX_INLINE bool StandardReplyParser::in_reasoning() const {
  return scanner_->part() == detail::ReplyScanner::Part::reasoning;
}

TFX_INLINE std::string_view StandardReplyParser::reasoning_closer() const {
  return in_reasoning() ? scanner_->reasoning().close : std::string_view();
}

TFX_INLINE const ReplyFormat* StandardReplyParser::format() const {
  return in_turn_ ? scanner_->setting().format.get() : nullptr;
}

TFX_INLINE bool StandardReplyParser::reads(std::string_view spelling) const {
  const detail::ReplySetting& setting = scanner_->setting();
  const auto has_it = [&](const std::string& marker) { return marker.find(spelling) != std::string::npos; };
  const auto either_has_it = [&](const ReplyFormat::Markers& pair) { return has_it(pair.open) || has_it(pair.close); };
  return (in_turn_ && std::ranges::any_of(setting.format->reasoning, either_has_it)) ||
         std::ranges::any_of(setting.format->boundaries, has_it) ||
         std::ranges::any_of(setting.notations,
                             [&](const auto& notation) { return detail::mentions(notation, spelling); });
}

TFX_INLINE std::vector<detail::CallHead> StandardReplyParser::heads_in(std::string_view before,
                                                                       std::string_view piece) {
  // The scanner is copied only where a tool has just been named.
  constexpr size_t reach = 1024;  // from the start of a name to the end of its head
  const std::string_view held = scanner_->held();
  recent_.assign(held.substr(held.size() - std::min(held.size(), reach))).append(before).append(piece);
  const auto is_named = [&](const detail::OfferedTool& tool) { return recent_.find(tool.name) != std::string::npos; };
  std::vector<detail::CallHead> heads;
  if (std::ranges::none_of(scanner_->setting().tools, is_named)) return heads;
  Completion unused;
  detail::ReplyScanner(*scanner_).push(std::string(before).append(piece), false, unused, &heads);
  return heads;
}

}  // namespace tfx
