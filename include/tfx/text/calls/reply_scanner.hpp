#pragma once

#include "tfx/text/calls/call_reader.hpp"
#include "tfx/text/completion.hpp"

namespace tfx::detail {

/// All that stays the same while one reply is read.
struct ReplySetting {
  ReplySetting(std::shared_ptr<const ReplyFormat> given, std::span<const Tool> offered, CallRules call_rules)
      : format(std::move(given)), rules(std::move(call_rules)) {
    for (const Tool& tool : offered) {
      const bool is_json = nlohmann::json::accept(tool.parameters);
      tools.push_back({tool.name, is_json ? jinja::parse_json(tool.parameters) : jinja::Value()});
    }
    if (!tools.empty()) notations = format->calls;
    for (const CallNotation& notation : notations) {
      if (notation.only_first) continue;
      for (const std::string& text : (notation.open.empty() ? notation.call : notation.open)[0].texts) {
        if (!first_word(text).empty()) starts.push_back(first_word(text));
      }
    }
    starts.insert(starts.end(), format->boundaries.begin(), format->boundaries.end());
    for (const std::string_view start : starts) {
      if (first_bytes.find(start[0]) == std::string::npos) first_bytes += start[0];
    }
  }

  std::shared_ptr<const ReplyFormat> format;
  CallRules rules;
  std::vector<OfferedTool> tools;
  std::span<const CallNotation> notations;  ///< Without tools, there are none.
  std::vector<std::string_view> starts;     ///< of the calls and boundaries that may stand anywhere in the text
  std::string first_bytes;                  ///< of those
};

/// The state of a `StandardReplyParser`. A copy can read ahead.
class ReplyScanner {
 public:
  /// Arguments are passed on once they have this many bytes. A shorter call arrives whole, so if it is broken, nobody
  /// has seen it as a call.
  static constexpr size_t least_streamed = 128;

  enum class Part : uint8_t { start, reasoning, text, calls };

  /// `open_reasoning` are the markers that the prompt has opened, if any.
  ReplyScanner(std::shared_ptr<const ReplySetting> setting, bool in_turn, const ReplyFormat::Markers* open_reasoning)
      : setting_(std::move(setting)),
        part_(!in_turn                    ? Part::text
              : open_reasoning != nullptr ? Part::reasoning
                                          : Part::start),
        reasoning_(open_reasoning),
        after_marker_(part_ == Part::reasoning) {}

  Part part() const { return part_; }
  /// These are valid while the part is the reasoning.
  const ReplyFormat::Markers& reasoning() const { return *reasoning_; }
  const ReplySetting& setting() const { return *setting_; }
  /// The text that has been pushed and not yet passed on.
  std::string_view held() const { return held_; }

  /// `heads` receives those of the calls that this text completes.
  void push(std::string_view text, bool is_last, Completion& out, std::vector<CallHead>* heads = nullptr) {
    cut_ += text;
    cut_.erase(0, append_repaired(held_, cut_, !is_last));
    rest_ = {held_, is_last};
    for (bool moved = true; moved;) {
      if (after_marker_) rest_.text = strip_left(rest_.text);
      after_marker_ = after_marker_ && rest_.text.empty();
      switch (part_) {
        case Part::start: moved = read_start(); break;
        case Part::reasoning: moved = read_reasoning(out); break;
        case Part::text: moved = read_text(out); break;
        case Part::calls: moved = read_calls(out, heads); break;
      }
    }
    held_.erase(0, held_.size() - rest_.text.size());
    if (is_last) (part_ == Part::reasoning ? out.reasoning : out.text) += std::exchange(blanks_, {});
  }

 private:
  // Each function that reads returns whether it has gone on to another part.

  bool after_marker(Part part) {
    blanks_.clear();
    part_ = part;
    return after_marker_ = true;
  }

  /// Passes text on, but for the blanks at its end: if a marker follows, they are layout.
  void release(size_t bytes, std::string& to) {
    const std::string_view text = rest_.text.substr(0, bytes), words = strip_right(text);
    if (!words.empty()) to.append(std::exchange(blanks_, {})).append(words);
    blanks_ += text.substr(words.size());
    rest_.skip(text.size());
  }

  Verdict accept_boundary() {
    Verdict verdict = Verdict::no;
    for (const std::string& boundary : setting_->format->boundaries) {
      if (verdict == Verdict::no) verdict = rest_.accept(boundary);
    }
    return verdict;
  }

  bool read_start() {
    const size_t blanks = rest_.text.size() - strip_left(rest_.text).size();
    blanks_ += rest_.text.substr(0, blanks);
    rest_.skip(blanks);
    for (const ReplyFormat::Markers& markers : setting_->format->reasoning) {
      const Verdict verdict = rest_.accept(strip_left(markers.open));
      reasoning_ = &markers;
      if (verdict != Verdict::no) return verdict == Verdict::yes && after_marker(Part::reasoning);
    }
    return !rest_.text.empty() && begin_calls(true);
  }

  bool read_reasoning(Completion& out) {
    const size_t close = rest_.text.find(reasoning_->close);
    const size_t doubtful = rest_.is_last ? 0 : unfinished(rest_.text, reasoning_->close);
    release(close != std::string_view::npos ? close : rest_.text.size() - doubtful, out.reasoning);
    return rest_.accept(reasoning_->close) == Verdict::yes && after_marker(Part::start);
  }

  bool read_text(Completion& out) {
    size_t at = rest_.text.find_first_of(setting_->first_bytes);
    Verdict verdict = Verdict::no;
    while (at != std::string_view::npos) {
      const Unread there{rest_.text.substr(at), rest_.is_last};
      for (const std::string_view start : setting_->starts) verdict = std::max(verdict, there.starts_with(start));
      if (verdict != Verdict::no) break;
      at = rest_.text.find_first_of(setting_->first_bytes, at + 1);
    }
    release(at, out.text);
    if (setting_->starts.empty()) out.text += std::exchange(blanks_, {});
    if (verdict != Verdict::yes) return false;
    verdict = accept_boundary();
    return verdict == Verdict::no ? begin_calls(false) : verdict == Verdict::yes && after_marker(Part::start);
  }

  bool begin_calls(bool is_first) {
    group_ = {.is_first = is_first};
    part_ = Part::calls;
    return true;
  }

  /// Tries the notations in turn, until one has read a call.
  bool read_calls(Completion& out, std::vector<CallHead>* heads) {
    for (; group_.notation < setting_->notations.size(); ++group_.notation) {
      const CallNotation& notation = setting_->notations[group_.notation];
      if (notation.only_first != group_.is_first) continue;
      CallReader& reader = group_.reader ? *group_.reader : group_.reader.emplace(notation, setting_->tools);
      const Verdict verdict = reader.read(rest_);
      if (heads != nullptr) std::ranges::move(reader.heads, std::back_inserter(*heads));
      reader.heads.clear();
      for (CallReader::Found& found : std::exchange(reader.found, {})) pass_on(found, out);
      if (verdict == Verdict::undecided) return stream(reader.open_call(), out), false;
      end_stream(out);
      if (group_.passed > 0) return end_calls(reader.position(), out);
      group_.furthest = std::max(group_.furthest, reader.position());
      group_.reader.reset();
    }
    // Markers inside a broken call stay text with it. Without a marker of its own, it was only text that looked alike.
    return end_calls(group_.is_first ? 0 : std::max<size_t>(group_.furthest, first_char(rest_.text).length), out);
  }

  void pass_on(CallReader::Found& found, Completion& out) {
    group_.was_call = !setting_->rules || setting_->rules->admits(found.call);
    if (group_.was_call) {
      blanks_.clear();
      found.call.id = out.open_call.id;
      out.tool_calls.push_back(std::move(found.call));
    } else {
      out.text.append(std::exchange(blanks_, {})).append(rest_.text.substr(group_.passed, found.end - group_.passed));
    }
    group_.passed = found.end;
    end_stream(out);
  }

  /// The last brace is kept back, so that a call which fails at its very end has not been valid JSON.
  void stream(const ToolCall& call, Completion& out) {
    if (call.name.empty() || call.arguments.size() < least_streamed || !call.arguments.starts_with('{')) return;
    const size_t size = call.arguments.size() - (call.arguments.ends_with('}') ? 1 : 0);
    out.open_call.name = call.name;
    out.open_call.arguments.append(call.arguments, group_.streamed, size - group_.streamed);
    group_.streamed = size;
  }

  void end_stream(Completion& out) {
    out.open_call = {};
    group_.streamed = 0;
  }

  /// What has been read and not passed on is text.
  bool end_calls(size_t read, Completion& out) {
    rest_.skip(group_.passed);
    after_marker_ = group_.was_call && read == group_.passed;
    release(read - group_.passed, out.text);
    part_ = Part::text;
    return true;
  }

  /// The attempt to read calls at the start of `rest_`.
  struct Group {
    bool is_first = false;  ///< It is for the notations that are `only_first`.
    size_t notation = 0;
    std::optional<CallReader> reader{};
    size_t passed = 0;      ///< These bytes have been passed on, as calls or as text.
    size_t furthest = 0;    ///< No notation has read more than this.
    bool was_call = false;  ///< The last thing that was passed on was a call.
    size_t streamed = 0;    ///< These bytes of the open call's arguments have been passed on.
  };

  std::shared_ptr<const ReplySetting> setting_;
  Part part_;
  const ReplyFormat::Markers* reasoning_;
  bool after_marker_;   // Blanks that follow a marker are layout.
  std::string cut_;     // This is the start of a character, which may yet turn out to be a blank.
  std::string blanks_;  // These come before `held_`.
  std::string held_;
  Unread rest_{};  // This is the end of `held_`, and is valid only during `push`.
  Group group_;
};

}  // namespace tfx::detail
