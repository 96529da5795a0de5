#pragma once

#include "tfx/text/grammar/scanner.hpp"
#include "tfx/text/json_value.hpp"

namespace tfx::detail::grammar {

/// The inside of the JSON strings that a regular expression matches from end to end.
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
      if (depth == 0) accept("^");
      while (!rest_.empty() && !at_any_of("|)")) {
        if (depth == 0 && (rest_ == "$" || rest_.starts_with("$|")) && accept("$")) break;
        const Symbol single = item(depth);
        const std::optional<Symbol> repeated = repetition(single);
        if (repeated) accept("?");  // Lazy or greedy, the language is the same.
        parts.push_back(repeated.value_or(single));
      }
    } while (accept("|"));
    return rules_->choice(std::move(all));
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
};

}  // namespace tfx::detail::grammar
