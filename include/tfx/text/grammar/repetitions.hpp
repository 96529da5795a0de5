#pragma once

#include <set>
#include <span>

#include "tfx/text/grammar/rules.hpp"

namespace tfx::detail::grammar {

/// An analysis that finds the repetitions that add readings but no text. In `e ::= t ("+" e)*`, a second round matches
/// nothing that the inner `e` could not have taken, so `e ::= t ("+" e)?` is the same language, and needs no stack.
class Repetitions {
 public:
  Repetitions(const Rules& rules, const std::vector<bool>& can_be_empty)
      : rules_(&rules), can_be_empty_(&can_be_empty) {
    for (const Rules::Rule& rule : rules.all()) {
      const auto is_empty = [](const Sequence& option) { return option.empty(); };
      const auto loops = [&](const Sequence& option) {
        return option.empty() || is_rule(option.back(), repeats_.size());
      };
      repeats_.push_back(std::ranges::any_of(rule.options, is_empty) && std::ranges::all_of(rule.options, loops));
    }
  }

  /// Whether `option` ends in a repetition, and all that can come before it ends in the same one.
  bool ends_in_spare(const Sequence& option) {
    if (option.empty() || option.back().kind != Symbol::rule || !repeats_[option.back().index]) return false;
    const uint32_t repetition = option.back().index;
    std::vector<uint32_t> open;
    if (ending({option.data(), option.size() - 1}, repetition, open) != Ending::takes_it) return false;
    for (std::set<uint32_t> seen; !open.empty();) {
      const uint32_t rule = open.back();
      open.pop_back();
      if (!seen.insert(rule).second) continue;
      for (const Sequence& inner : rules_->all()[rule].options) {
        if (ending(inner, repetition, open) == Ending::other) return false;
      }
    }
    return true;
  }

 private:
  enum class Ending : uint8_t { takes_it, may_be_empty, other };

  static bool is_rule(const Symbol& symbol, size_t index) {
    return symbol.kind == Symbol::rule && symbol.index == index;
  }

  /// Returns how `symbols` end, provided that the rules that it adds to `open` take the repetition too.
  Ending ending(std::span<const Symbol> symbols, uint32_t repetition, std::vector<uint32_t>& open) {
    for (size_t i = symbols.size(); i-- > 0;) {
      if (symbols[i].kind != Symbol::rule || ++work_ > max_symbols) return Ending::other;  // Giving up is safe.
      if (symbols[i].index == repetition) return Ending::takes_it;
      open.push_back(symbols[i].index);
      if (!(*can_be_empty_)[symbols[i].index]) return Ending::takes_it;
    }
    return ++work_ > max_symbols ? Ending::other : Ending::may_be_empty;
  }

  const Rules* rules_;
  const std::vector<bool>* can_be_empty_;
  std::vector<bool> repeats_;  // by rule: whether it has the form x*
  size_t work_ = 0;
};

}  // namespace tfx::detail::grammar
