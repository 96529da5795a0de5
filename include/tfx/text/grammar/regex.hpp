#pragma once

#include "tfx/text/grammar/scanner.hpp"

namespace tfx::detail::grammar {

/// A regular expression, or a part of one, with the number of times that it is repeated.
struct Regex {
  enum Kind : uint8_t { character, sequence, choice, start, end, ahead, not_ahead };

  Kind kind;
  std::vector<Regex> parts{};
  CharSet set{};  ///< of a `character`
  size_t least = 1, most = 1;
};

/// A parser of the regular expressions of JavaScript and Python, as far as automata can follow them.
class RegexParser : Scanner {
 public:
  /// With `widely`, the expression matches all that it does in any engine, and otherwise only what it does in all.
  RegexParser(std::string_view pattern, bool widely) : Scanner(pattern) { widely_ = widely; }

  /// Returns an expression for the starts of the texts in which the pattern finds a match.
  Regex search() {
    Regex whole{Regex::sequence};
    whole.parts.push_back({.kind = Regex::character, .set = CharSet().inverse(), .least = 0, .most = unbounded});
    whole.parts.push_back(options(0));
    if (!rest_.empty()) fail("')' closes no group");
    return whole;
  }

 private:
  Regex options(size_t depth) {
    check_nesting(depth);
    Regex all{Regex::choice};
    do {
      Regex& option = all.parts.emplace_back(Regex{Regex::sequence});
      while (!rest_.empty() && !at_any_of("|)")) {
        Regex& part = option.parts.emplace_back(item(depth));
        if (const std::optional<Count> times = at_brace_as_text() ? std::nullopt : repetition()) {
          part.least = times->least;
          part.most = times->most;
          accept("?");  // Lazy or greedy, the language is the same.
        }
      }
    } while (accept("|"));
    return all;
  }

  /// A brace that begins no count is text. `{,n}` is a count to some engines, and text to others.
  bool at_brace_as_text() const {
    if (!rest_.starts_with('{')) return false;
    const size_t end = rest_.find_first_not_of("0123456789,", 1);
    if (end == 1 || end == std::string_view::npos || rest_[end] != '}') return true;
    if (rest_[1] == ',') fail("a repetition needs the form {{m}}, {{m,}} or {{m,n}}");
    return false;
  }

  Regex item(size_t depth) {
    const auto one_of = [](CharSet set) { return Regex{.kind = Regex::character, .set = std::move(set)}; };
    if (accept("(")) return group(depth);
    if (accept("^") || accept("\\A")) return {Regex::start};
    if (accept("$") || accept("\\Z") || accept("\\z")) return {Regex::end};
    if (accept("[")) return one_of(character_class());
    if (accept(".")) {
      return one_of(
          (widely_ ? CharSet{{'\n', '\n'}} : CharSet{{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}}).inverse());
    }
    if (std::optional<CharSet> set = shorthand()) return one_of(*std::move(set));
    if (at_any_of("?*+")) fail("'{}' is not supported here", rest_[0]);
    const char32_t code = character();
    return one_of({{code, code}});
  }

  Regex group(size_t depth) {
    if (rest_.starts_with("?<=") || rest_.starts_with("?<!")) fail("looking behind is not supported");
    Regex whole{accept("?=") ? Regex::ahead : accept("?!") ? Regex::not_ahead : Regex::sequence};
    if (whole.kind == Regex::sequence && !accept("?:") && (accept("?<") || accept("?P<"))) {
      rest_.remove_prefix(std::min(rest_.find('>'), rest_.size()));
      expect(">");
    }
    if (whole.kind == Regex::not_ahead) widely_ = !widely_;
    whole.parts.push_back(options(depth + 1));
    if (whole.kind == Regex::not_ahead) widely_ = !widely_;
    expect(")");
    return whole;
  }
};

}  // namespace tfx::detail::grammar
