#pragma once

// Matches the fixed text of a notation's patterns against a reply that may not be whole yet.

#include <algorithm>
#include <span>

#include "tfx/core/error.hpp"
#include "tfx/text/reply_format.hpp"
#include "tfx/text/utf8.hpp"

namespace tfx::detail {

using CallField = CallNotation::Field;
using Parts = std::span<const CallNotation::Part>;

/// Whether a text is what was looked for.
enum class Verdict : uint8_t { no, undecided, yes };

/// The unread part of a reply.
struct Unread {
  std::string_view text;
  bool is_last;  ///< Nothing will follow it.

  /// The verdict if the text has run out.
  Verdict lacking() const { return is_last ? Verdict::no : Verdict::undecided; }
  void skip(size_t bytes) { text.remove_prefix(bytes); }

  Verdict starts_with(std::string_view word) const {
    return text.starts_with(word) ? Verdict::yes : word.starts_with(text) ? lacking() : Verdict::no;
  }

  // Each of these moves on only if its verdict is yes.

  Verdict accept(std::string_view word) {
    const Verdict verdict = starts_with(word);
    if (verdict == Verdict::yes) skip(word.size());
    return verdict;
  }

  /// Accepts the words of `fixed`, with any blanks before each.
  Verdict accept_words(std::string_view fixed) {
    constexpr size_t most_blanks = 256;  // This bounds what an undecided match reads again.
    Unread rest = *this;
    while (!(fixed = strip_left(fixed)).empty()) {
      const std::string_view word = fixed.substr(0, fixed.find_first_of(" \n"));
      const size_t blanks = rest.text.size() - strip_left(rest.text).size();
      if (blanks > most_blanks) return Verdict::no;
      rest.skip(blanks);
      if (const Verdict verdict = rest.accept(word); verdict != Verdict::yes) return verdict;
      fixed.remove_prefix(word.size());
    }
    *this = rest;
    return Verdict::yes;
  }

  /// Accepts the parts before the first field.
  Verdict accept_parts(Parts parts) {
    Unread rest = *this;
    for (const CallNotation::Part& part : parts) {
      if (part.field != CallField::none) break;
      if (const Verdict verdict = rest.accept_part(part); verdict != Verdict::yes) return verdict;
    }
    *this = rest;
    return Verdict::yes;
  }

 private:
  Verdict accept_part(const CallNotation::Part& part) {
    Verdict otherwise = Verdict::no;
    for (const std::string& option : part.texts) {
      if (strip_left(option).empty()) {
        otherwise = Verdict::yes;
      } else if (const Verdict verdict = accept_words(option); verdict != Verdict::no) {
        return verdict;
      }
    }
    return otherwise;
  }
};

inline std::string_view first_word(std::string_view fixed) {
  fixed = strip_left(fixed);
  return fixed.substr(0, fixed.find_first_of(" \n"));
}

inline size_t index_of(Parts parts, CallField field) {
  return static_cast<size_t>(std::ranges::find(parts, field, &CallNotation::Part::field) - parts.begin());
}
inline bool has_field(Parts parts, CallField field) { return index_of(parts, field) < parts.size(); }

/// The fixed text around a parameter's `text`.
struct TextBounds {
  explicit TextBounds(const CallNotation& notation) {
    const size_t index = index_of(notation.parameter, CallField::text);
    const std::string_view left = notation.parameter[index - 1].texts[0],
                           right = notation.parameter[index + 1].texts[0];
    before = left.substr(strip_right(left).size());
    after = right.substr(0, right.size() - strip_left(right).size());
    end = first_word(right);
  }

  std::string_view before, after;  ///< blanks that are layout, and no part of the value
  std::string_view end;            ///< the marker that ends the value
};

/// Calls `visit` with each fixed text of a notation.
template <class Visit>
void for_each_text(const CallNotation& notation, const Visit& visit) {
  for (const Parts parts : {Parts(notation.open), Parts(notation.call), Parts(notation.separator),
                            Parts(notation.close), Parts(notation.parameter), Parts(notation.parameter_separator)}) {
    for (const CallNotation::Part& part : parts) std::ranges::for_each(part.texts, visit);
  }
  visit(notation.quote);
}

/// Whether a control token with this spelling belongs to the notation.
inline bool mentions(const CallNotation& notation, std::string_view spelling) {
  bool found = false;
  for_each_text(notation, [&](const std::string& text) { found = found || text.find(spelling) != std::string::npos; });
  return found && spelling.size() > 1;
}

/// Returns the markers of the reasoning that a prompt's last words open, or null.
inline const ReplyFormat::Markers* reasoning_opened_by(std::string_view prompt, const ReplyFormat& format) {
  const auto opens = [&](const auto& pair) { return strip_right(prompt).ends_with(strip_right(pair.open)); };
  const auto found = std::ranges::find_if(format.reasoning, opens);
  return found != format.reasoning.end() ? &*found : nullptr;
}

inline void require_of_format(bool holds, std::string_view rule) {
  if (!holds) throw Error(ErrorCode::invalid_argument, "in a reply format, {}", rule);
}

inline void check_notation(const CallNotation& notation) {
  using enum CallField;
  const auto only = [](Parts parts, std::initializer_list<CallField> fields) {
    return std::ranges::all_of(parts, [&](const CallNotation::Part& part) {
      return part.field == none ? !part.texts.empty() : std::ranges::count(fields, part.field) > 0;
    });
  };
  const auto count = [](Parts parts, CallField field) {
    return std::ranges::count(parts, field, &CallNotation::Part::field);
  };
  const auto is_marker = [](Parts parts, size_t index) {
    return index < parts.size() && parts[index].field == none && !first_word(parts[index].texts[0]).empty();
  };
  const Parts call = notation.call, parameter = notation.parameter;
  require_of_format(only(notation.open, {name, id}) && only(call, {name, id, object, arguments, parameters}) &&
                        only(parameter, {key, value, text, is_string}) && only(notation.separator, {}) &&
                        only(notation.close, {}) && only(notation.parameter_separator, {}),
                    "a pattern has a field that belongs in another, or a choice of no texts");
  require_of_format(count(call, object) + count(call, arguments) + count(call, parameters) == 1,
                    "a call needs exactly one of the fields object, arguments and parameters");
  require_of_format(has_field(call, object) || has_field(notation.open, name) ||
                        index_of(call, name) < std::min(index_of(call, arguments), index_of(call, parameters)),
                    "a call needs its name before its arguments");
  require_of_format(notation.only_first || is_marker(notation.open.empty() ? call : notation.open, 0),
                    "a call must begin with a marker that is not empty, unless it is only_first");
  if (!has_field(call, parameters)) return;
  const size_t last = std::min(index_of(parameter, value), index_of(parameter, text));
  require_of_format(count(parameter, value) + count(parameter, text) == 1 && index_of(parameter, key) < last &&
                        is_marker(parameter, index_of(parameter, key) + 1),
                    "a parameter needs its key, a marker, and then one value or text");
  require_of_format(
      !has_field(parameter, text) || (parameter[last - 1].field == none && is_marker(parameter, last + 1)),
      "a parameter's text needs fixed text before it and a marker after it");
}

/// Throws unless the format can be read.
inline void check_format(const ReplyFormat& format) {
  const auto is_marker = [](std::string_view text) { return !strip_left(text).empty(); };
  for (const auto& [open, close] : format.reasoning) {
    require_of_format(is_marker(open) && is_marker(close), "a marker of reasoning is empty");
  }
  require_of_format(std::ranges::all_of(format.boundaries, is_marker), "a boundary is empty");
  require_of_format(!format.calls.empty(), "there must be a notation of calls");
  std::ranges::for_each(format.calls, check_notation);
}

}  // namespace tfx::detail
