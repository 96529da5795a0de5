#pragma once

#include "tfx/text/grammar/scanner.hpp"

namespace tfx::detail::grammar {

/// A parser of llama.cpp's grammar notation. A rule lasts until the next one begins, however its lines are broken.
class Gbnf : Scanner {
 public:
  Gbnf(Rules& rules, std::string_view source) : Scanner(without_byte_order_mark(source)), rules_(&rules) {
    for (skip_blanks(); !rest_.empty();) {
      if (!at_definition()) fail("a rule must begin with 'name ::='");
      const std::string_view defined = name();
      expect("::=");
      if (std::exchange(named(defined).defined, true)) fail("the rule '{}' is defined twice", defined);
      rules.define(named(defined).symbol, options(0));
    }
    for (const auto& [used, entry] : names_) rule(used);
  }

  Symbol rule(std::string_view wanted) const {
    const auto found = names_.find(wanted);
    if (found == names_.end() || !found->second.defined) {
      throw Error(ErrorCode::invalid_argument, "the rule '{}' is not defined", wanted);
    }
    return found->second.symbol;
  }

 private:
  struct Named {
    Symbol symbol;
    bool defined = false;
  };

  Named& named(std::string_view text) {
    if (!names_.contains(text)) names_.emplace(text, Named{rules_->declare(std::string(text))});
    return names_.at(text);
  }

  void skip_blanks() {
    for (rest_ = strip_left(rest_); rest_.starts_with('#'); rest_ = strip_left(rest_)) {
      rest_.remove_prefix(std::min(rest_.size(), rest_.find_first_of("\r\n")));
    }
  }

  std::string_view name() {
    const std::string_view start = rest_;
    rest_ = strip_left(
        rest_, [](char32_t c) { return c == '-' || c == '_' || (c < 0x80 && std::isalnum(static_cast<int>(c)) != 0); });
    const std::string_view found = start.substr(0, start.size() - rest_.size());
    skip_blanks();
    return found;
  }

  bool at_definition() {
    const std::string_view start = rest_;
    const bool found = !name().empty() && rest_.starts_with("::=");
    rest_ = start;
    return found;
  }

  std::vector<Sequence> options(size_t depth) {
    check_nesting(depth);
    std::vector<Sequence> all(1);
    for (skip_blanks(); !rest_.empty() && !at_any_of(")") && !at_definition(); skip_blanks()) {
      Sequence& parts = all.back();
      if (accept("|")) {
        all.emplace_back();
      } else if (const auto times = parts.empty() ? std::nullopt : repetition()) {
        parts.back() = rules_->repeat(parts.back(), times->least, times->most);
      } else {
        parts.push_back(item(depth));
      }
    }
    return all;
  }

  Symbol item(size_t depth) {
    if (accept("[")) return rules_->character(character_class());
    if (accept(".")) return rules_->character(CharSet().inverse());
    if (accept("\"")) {
      std::string text;
      while (!accept("\"")) append_utf8(text, character());
      if (valid_prefix(text) < text.size()) fail("a string holds a surrogate");
      return rules_->literal(text);
    }
    if (accept("(")) {
      const Symbol group = rules_->choice(options(depth + 1));
      expect(")");
      return group;
    }
    if (at_any_of("<!")) fail("matching tokens, as in <think> or <[1000]>, is not supported");
    const std::string_view used = name();
    if (used.empty()) fail("a string, a class, a group or a rule's name is needed here");
    return named(used).symbol;
  }

  Rules* rules_;
  std::map<std::string_view, Named> names_;
};

}  // namespace tfx::detail::grammar
