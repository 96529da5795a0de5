#pragma once

#include "tfx/text/calls/call_rules.hpp"
#include "tfx/text/calls/text_value.hpp"

namespace tfx::detail {

/// An offered tool, with its schema parsed. That is null if it is not JSON.
struct OfferedTool {
  std::string name;
  jinja::Value parameters;
};

/// A reader of one group of calls in one notation. It follows the patterns part by part, and keeps its place between
/// the pieces of a reply, so that it reads each byte about once.
class CallReader {
 public:
  /// A call that is certain, and where its text ends.
  struct Found {
    ToolCall call;
    size_t end;
  };

  CallReader(const CallNotation& notation, std::span<const OfferedTool> tools) : notation_(&notation), tools_(tools) {}

  /// Reads on in the group's text, of which `position()` bytes have been read. Yes means that the group has ended.
  Verdict read(Unread group) {
    group_ = group.text;
    rest_ = {group_.substr(position_), group.is_last};
    Verdict verdict = Verdict::yes;
    while (verdict == Verdict::yes && stage_ != Stage::done) verdict = step();
    position_ = offset();
    return verdict;
  }

  size_t position() const { return position_; }
  /// The call that has been begun and is not yet among `found`, with its arguments so far.
  const ToolCall& open_call() const { return unconfirmed_ ? unconfirmed_->call : call_; }

  // The caller may empty these.
  std::vector<Found> found;
  std::vector<CallHead> heads;

 private:
  enum class Stage : uint8_t { open, call, parameter, member, member_key, member_colon, member_value, between, done };

  size_t offset() const { return group_.size() - rest_.text.size(); }
  void skip_blanks() { rest_.text = strip_left(rest_.text); }
  Verdict enter(Stage stage) {
    stage_ = stage;
    return Verdict::yes;
  }
  /// Enters the stage if the verdict is yes.
  Verdict enter_if(Verdict verdict, Stage stage) { return verdict == Verdict::yes ? enter(stage) : verdict; }

  Verdict step() {
    switch (stage_) {
      case Stage::open: return follow(notation_->open, part_) ? begin_call() : verdict_;
      case Stage::call: return follow(notation_->call, part_) ? end_call() : verdict_;
      case Stage::parameter: return follow(notation_->parameter, parameter_part_) ? enter(Stage::call) : verdict_;
      case Stage::member: return read_member();
      case Stage::member_key: return enter_if(read_literal(key_), Stage::member_colon);
      case Stage::member_colon: return read_colon();
      case Stage::member_value: return read_member_value();
      default: return read_between();
    }
  }

  /// Reads the next part of a pattern, and sets `verdict_`. Returns true, and starts over, if no part is left.
  bool follow(Parts pattern, size_t& index) {
    if (index == pattern.size()) return index = 0, true;
    const Stage stage = stage_;
    verdict_ = read_part(pattern.subspan(index));
    if (verdict_ == Verdict::yes && stage_ == stage) ++index;
    return false;
  }

  /// Reads the first of these parts.
  Verdict read_part(Parts parts) {
    const Parts later = parts.subspan(1);
    switch (parts[0].field) {
      case CallField::name: return read_name(later);
      case CallField::id: return read_word(later, word_ends, scratch_);
      case CallField::object: return skip_blanks(), enter_if(rest_.accept("{"), Stage::member);
      case CallField::arguments: return note_head(), read_arguments();
      case CallField::parameters: return note_head(), read_parameters(later);
      case CallField::key: return read_key(later);
      case CallField::value: return read_literal(call_.arguments);
      case CallField::text: return read_text(later);
      case CallField::is_string: return read_is_string(later);
      default: return skip_blanks(), rest_.accept_parts(parts.first(1));
    }
  }

  Verdict begin_call() {
    has_head_ = false;
    return enter(Stage::call);
  }

  /// A call is certain once something has followed it that belongs there.
  Verdict end_call() {
    if (call_.name.empty() || !call_.arguments.starts_with('{')) return Verdict::no;
    unconfirmed_ = Found{std::exchange(call_, {}), offset()};
    return enter(Stage::between);
  }

  void confirm() {
    if (unconfirmed_) found.push_back(*std::exchange(unconfirmed_, {}));
  }

  /// The reply may end anywhere in a group's closing.
  Verdict read_between() {
    skip_blanks();
    if (rest_.text.empty() && !rest_.is_last) return Verdict::undecided;
    const Verdict separated = accept_some(notation_->separator);
    if (separated == Verdict::yes) return confirm(), begin_call();
    if (separated == Verdict::undecided) return separated;
    if (rest_.is_last && Unread{rest_.text, false}.accept_parts(notation_->close) == Verdict::undecided) {
      rest_.skip(rest_.text.size());
    } else if (!rest_.text.empty()) {
      const Verdict closed =
          notation_->only_first ? accept_some(notation_->close) : rest_.accept_parts(notation_->close);
      // Where calls share a group, one is not spoilt by what should have been the next.
      if (closed == Verdict::no && !notation_->separator.empty() && !notation_->only_first) confirm();
      if (closed != Verdict::yes) return closed == Verdict::no ? begin_call() : closed;
    }
    if (unconfirmed_) unconfirmed_->end = offset();
    confirm();
    return enter(Stage::done);
  }

  /// Accepts the parts before the first field, unless they match no text.
  Verdict accept_some(Parts parts) {
    const size_t before = offset();
    const Verdict verdict = rest_.accept_parts(parts);
    return verdict == Verdict::yes && offset() == before ? Verdict::no : verdict;
  }
  static Verdict has_some(Unread rest, Parts parts) {
    const size_t before = rest.text.size();
    const Verdict verdict = rest.accept_parts(parts);
    return verdict == Verdict::yes && rest.text.size() == before ? Verdict::no : verdict;
  }

  // Names and keys

  static constexpr std::string_view word_ends = " \t\r\n\"'()[]{}<>,:;=", key_ends = "\r\n\"'()<>";

  /// A word ends where the next part begins, or else at one of `ends`.
  Verdict read_word(Parts later, std::string_view ends, std::string& word, size_t least = 0) {
    constexpr size_t longest = 256;
    skip_blanks();
    for (size_t size = least; size <= least + longest; ++size) {
      const Unread after{rest_.text.substr(size), rest_.is_last};
      if (after.text.empty()) return rest_.lacking();
      const Verdict ended = ends.find(after.text[0]) != std::string_view::npos
                                ? Verdict::yes
                                : has_some(after, later.first(later.empty() ? 0 : 1));
      if (ended == Verdict::no) continue;
      if (ended == Verdict::undecided) return ended;
      word = rest_.text.substr(0, size);
      rest_.skip(size);
      return size > 0 ? Verdict::yes : Verdict::no;
    }
    return Verdict::no;
  }

  /// An offered tool's name may hold any character.
  Verdict read_name(Parts later) {
    skip_blanks();
    size_t longest = 0;
    for (const OfferedTool& tool : tools_) {
      const Verdict verdict = rest_.starts_with(tool.name);
      if (verdict == Verdict::undecided) return verdict;
      if (verdict == Verdict::yes) longest = std::max(longest, tool.name.size());
    }
    const Verdict verdict = read_word(later, word_ends, call_.name, longest);
    return verdict == Verdict::yes ? check_name() : verdict;
  }

  const OfferedTool* tool() const {
    const auto named = std::ranges::find(tools_, call_.name, &OfferedTool::name);
    return named != tools_.end() ? &*named : nullptr;
  }

  Verdict check_name() {
    if (notation_->only_offered && tool() == nullptr) return Verdict::no;
    confirm();
    return Verdict::yes;
  }

  void note_head() {
    if (!std::exchange(has_head_, true))
      heads.push_back({call_.name, notation_, std::string(rest_.text.substr(0, 4096))});
  }

  // Arguments as one literal

  Verdict read_literal(std::string& json) {
    if (!literal_) literal_.emplace(notation_->quote);
    const Verdict verdict = literal_->read(rest_, json);
    if (verdict == Verdict::yes) literal_.reset();
    return verdict;
  }

  Verdict read_arguments() {
    const Verdict verdict = read_literal(call_.arguments);
    // Some models write the object inside a string.
    if (verdict == Verdict::yes && call_.arguments.starts_with('"')) {
      call_.arguments = LiteralReader::whole(jinja::parse_json(call_.arguments).text()).value_or("");
      if (call_.arguments.empty()) return Verdict::no;
    }
    return verdict;
  }

  // The members of a call that is one object, in any order

  Verdict read_member() {
    skip_blanks();
    if (rest_.text.empty()) return rest_.lacking();
    if (rest_.accept(",") == Verdict::yes) return Verdict::yes;
    key_.clear();
    scratch_.clear();
    if (rest_.accept("}") != Verdict::yes) return enter(Stage::member_key);
    if (call_.arguments.empty()) call_.arguments = "{}";
    ++part_;
    return enter(Stage::call);
  }

  bool at_arguments() const {
    return key_ == R"("arguments")" || key_ == R"("parameters")" || key_ == '"' + notation_->arguments_key + '"';
  }

  Verdict read_colon() {
    const bool is_known = at_arguments() || key_ == R"("name")" || key_ == R"("type")" || key_ == R"("id")";
    const bool is_repeated = at_arguments() ? !call_.arguments.empty() : key_ == R"("name")" && !call_.name.empty();
    if (is_repeated || (notation_->only_offered && !is_known)) return Verdict::no;
    skip_blanks();
    return enter_if(rest_.accept(":"), Stage::member_value);
  }

  Verdict read_member_value() {
    Verdict verdict = at_arguments() ? read_arguments() : read_literal(scratch_);
    if (verdict == Verdict::yes && key_ == R"("name")") {
      if (!scratch_.starts_with('"')) return Verdict::no;
      call_.name = jinja::parse_json(scratch_).text();
      verdict = check_name();
      if (verdict == Verdict::yes && call_.arguments.empty()) note_head();
    }
    return enter_if(verdict, Stage::member);
  }

  // Arguments one by one

  /// Whether the call's parameters end here. `later` are the parts that follow them.
  Verdict at_end_of_parameters(Unread rest, Parts later) const {
    const auto is_marker = [](const auto& part) { return part.texts.empty() || !first_word(part.texts[0]).empty(); };
    for (const Parts parts : {later, Parts(notation_->close)}) {
      if (std::ranges::any_of(parts, is_marker)) return has_some(rest, parts);
    }
    return !strip_left(rest.text).empty() ? Verdict::no : rest.is_last ? Verdict::yes : Verdict::undecided;
  }

  Verdict read_parameters(Parts later) {
    if (call_.arguments.empty()) call_.arguments = "{";
    skip_blanks();
    if (accept_some(notation_->parameter_separator) == Verdict::undecided) return Verdict::undecided;
    const Verdict ended = at_end_of_parameters(rest_, later);
    if (ended == Verdict::yes) call_.arguments += '}';
    return ended == Verdict::no ? enter(Stage::parameter) : ended;
  }

  Verdict read_key(Parts later) {
    const Verdict verdict = read_word(later, key_ends, key_);
    if (verdict != Verdict::yes) return verdict;
    call_.arguments += fmt::format("{}{}: ", call_.arguments.size() > 1 ? ", " : "", jinja::json_text(key_));
    stated_types_.reset();
    return Verdict::yes;
  }

  Verdict read_is_string(Parts later) {
    const Verdict verdict = read_word(later, word_ends, scratch_);
    if (verdict != Verdict::yes) return verdict;
    stated_types_ = scratch_ == "true" ? grammar::string_type : grammar::all_types & ~grammar::string_type;
    return scratch_ == "true" || scratch_ == "false" ? Verdict::yes : Verdict::no;
  }

  TextValue make_text_value() const {
    if (stated_types_ || tool() == nullptr) return TextValue(stated_types_.value_or(grammar::all_types));
    ParameterTypes known(tool()->parameters, key_);
    return TextValue(known.types, std::move(known.listed));
  }

  /// The closing marker may also be part of the text. It ends that only before another parameter or the call's end.
  Verdict at_end_of_text(Unread rest, Parts later) const {
    if (const Verdict closed = rest.accept_parts(later); closed != Verdict::yes) return closed;
    if (rest.accept_parts(notation_->parameter_separator) == Verdict::undecided) return Verdict::undecided;
    const Verdict ended = at_end_of_parameters(rest, Parts(notation_->call).subspan(part_ + 1));
    return std::max(ended, rest.accept_parts(notation_->parameter));
  }

  Verdict read_text(Parts later) {
    const TextBounds bounds(*notation_);
    if (!text_) {
      if (rest_.accept(bounds.before) == Verdict::undecided) return Verdict::undecided;
      text_ = make_text_value();
    }
    const auto take = [&](size_t bytes) {
      text_->add(rest_.text.substr(0, bytes), call_.arguments);
      rest_.skip(bytes);
    };
    while (true) {
      const size_t marker = rest_.text.find(bounds.end);
      if (marker == std::string_view::npos) {
        const size_t doubtful = std::max(unfinished(rest_.text, bounds.end),
                                         unfinished(rest_.text, std::string(bounds.after).append(bounds.end)));
        take(rest_.text.size() - (rest_.is_last ? 0 : doubtful));
        return rest_.lacking();
      }
      const Verdict ended = at_end_of_text({rest_.text.substr(marker), rest_.is_last}, later);
      const size_t layout = rest_.text.substr(0, marker).ends_with(bounds.after) ? bounds.after.size() : 0;
      take(ended == Verdict::no ? marker + bounds.end.size() : marker - layout);
      if (ended == Verdict::undecided) return ended;
      if (ended == Verdict::yes) return std::exchange(text_, {})->finish(call_.arguments) ? ended : Verdict::no;
    }
  }

  const CallNotation* notation_;
  std::span<const OfferedTool> tools_;
  std::string_view group_;  // This and `rest_` are valid only during `read`.
  Unread rest_{};
  size_t position_ = 0;

  Stage stage_ = Stage::open;
  size_t part_ = 0, parameter_part_ = 0;  // These are the next parts of the patterns that are being followed.
  Verdict verdict_ = Verdict::yes;
  ToolCall call_;
  std::optional<Found> unconfirmed_;
  bool has_head_ = false;
  std::string key_, scratch_;
  std::optional<LiteralReader> literal_;
  std::optional<TextValue> text_;
  std::optional<grammar::Types> stated_types_;
};

}  // namespace tfx::detail
