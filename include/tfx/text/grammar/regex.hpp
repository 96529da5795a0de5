#pragma once

#include "tfx/text/grammar/scanner.hpp"
#include "tfx/text/jinja/json_value.hpp"

namespace tfx::detail::grammar {

/// The inside of the JSON strings in which a regular expression finds a match.
class Regex : Scanner {
 public:
  Regex(Rules& rules, std::string_view pattern) : Scanner(rules, pattern) {}

  Symbol read() {
    const Symbol whole = options(0);
    if (!rest_.empty()) fail("')' closes no group");
    return whole;
  }

 private:
  Symbol options(size_t depth) {
    check_nesting(depth);
    std::vector<Sequence> all;
    do {
      Sequence& parts = all.emplace_back();
      bool open_end = depth == 0;
      if (depth == 0 && !accept("^")) parts.push_back(anything());
      while (!rest_.empty() && !at_any_of("|)")) {
        if (depth == 0 && (rest_ == "$" || rest_.starts_with("$|")) && accept("$")) {
          open_end = false;
          break;
        }
        const Symbol single = item(depth);
        check_count();
        const std::optional<Symbol> repeated = repetition(single);
        if (repeated) accept("?");  // Lazy or greedy, the language is the same.
        parts.push_back(repeated.value_or(single));
      }
      if (open_end) parts.push_back(anything());
    } while (accept("|"));
    return rules_->choice(std::move(all));
  }

  Symbol anything() {
    if (!anything_) anything_ = rules_->repeat(in_json(CharSet().inverse()), 0, unbounded);
    return *anything_;
  }

  /// GBNF's `{,n}` and blanks between the braces are counts to some engines, and text to others.
  void check_count() const {
    if (!rest_.starts_with('{')) return;
    const size_t end = rest_.find_first_not_of("0123456789,", 1);
    if (rest_.starts_with("{,") || end == std::string_view::npos || rest_[end] != '}') {
      fail("a repetition needs the form {{m}}, {{m,}} or {{m,n}}");
    }
  }

  Symbol item(size_t depth) {
    if (accept("(?:") || accept("(")) {
      const Symbol group = options(depth + 1);
      expect(")");
      return group;
    }
    if (accept("[")) return in_json(character_class());
    if (accept(".")) return in_json(CharSet{{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}}.inverse());
    if (const std::optional<CharSet> set = shorthand()) return in_json(*set);
    if (at_any_of("^$?*+")) fail("'{}' is not supported here", rest_[0]);
    const char32_t code = character();
    return in_json({{code, code}});
  }

  Symbol in_json(const CharSet& set) {
    const CharSet escaped{{0, 0x1F}, {'"', '"'}, {'\\', '\\'}};
    std::vector<Sequence> spellings{{rules_->character(set.without(escaped))}};
    for (char32_t code = 0; code <= '\\'; ++code) {
      if (!escaped.contains(code) || !set.contains(code)) continue;
      const std::string quoted = jinja::json_text(std::string(1, static_cast<char>(code)));
      spellings.push_back({rules_->literal(quoted.substr(1, quoted.size() - 2))});
    }
    return rules_->choice(std::move(spellings));
  }

  std::optional<Symbol> anything_;
};

}  // namespace tfx::detail::grammar
