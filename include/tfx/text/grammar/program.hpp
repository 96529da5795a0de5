#pragma once

#include <array>

#include "tfx/text/grammar/repetitions.hpp"

namespace tfx::detail::grammar {

/// A grammar in the form that is matched: checked, without the options that can never end, and in one array.
struct Program {
  Program(const Rules& rules, Symbol root) : can_be_empty(derivable(rules, false)), unmade_(rules.counted_rules()) {
    const std::vector<bool> can_end = derivable(rules, true);
    const auto ends = [&](const Symbol& symbol) { return symbol.kind != Symbol::rule || can_end[symbol.index]; };
    rank(rules);
    if (!ends(root)) throw Error(ErrorCode::invalid_argument, "no text can match it");

    Repetitions repetitions(rules, can_be_empty);
    symbols = {root, {Symbol::end}};
    for (const Rules::Rule& rule : rules.all()) {
      std::vector<uint32_t>& starts = options_.emplace_back();
      for (const Sequence& option : rule.options) {
        if (!std::ranges::all_of(option, ends)) continue;
        starts.push_back(static_cast<uint32_t>(symbols.size()));
        symbols.insert(symbols.end(), option.begin(), option.end() - (repetitions.ends_in_spare(option) ? 1 : 0));
        symbols.push_back({Symbol::end});
      }
    }

    find_returns();

    std::array<bool, 257> begins_class{};
    for (const Symbol& symbol : symbols) {
      if (symbol.kind == Symbol::bytes) begins_class[symbol.low] = begins_class[symbol.high + 1U] = true;
    }
    for (size_t byte = 1; byte < 256; ++byte) {
      byte_class[byte] = static_cast<uint8_t>(byte_class[byte - 1] + (begins_class[byte] ? 1 : 0));
    }
  }

  /// The rules that match some text or, without `with_bytes`, the empty text.
  static std::vector<bool> derivable(const Rules& rules, bool with_bytes) {
    struct Option {
      size_t rule, unknown = 0;
    };
    std::vector<Option> all;
    std::vector<std::vector<size_t>> uses(rules.all().size());
    std::vector<size_t> news;
    for (size_t rule = 0; rule < uses.size(); ++rule) {
      for (const Sequence& option : rules.all()[rule].options) {
        Option& counted = all.emplace_back(Option{rule});
        for (const Symbol& symbol : option) {
          if (symbol.kind == Symbol::rule) uses[symbol.index].push_back(all.size() - 1);
          if (symbol.kind == Symbol::rule || !with_bytes) ++counted.unknown;
        }
        if (counted.unknown == 0) news.push_back(rule);
      }
    }
    std::vector<bool> derives(uses.size());
    for (size_t i = 0; i < news.size(); ++i) {
      if (derives[news[i]]) continue;
      derives[news[i]] = true;
      for (const size_t use : uses[news[i]]) {
        if (--all[use].unknown == 0) news.push_back(all[use].rule);
      }
    }
    return derives;
  }

  size_t classes() const { return byte_class.back() + 1U; }

  /// Returns where each of a rule's options begins. This may add rules and symbols.
  const std::vector<uint32_t>& options_of(uint32_t rule) {
    if (auto counted = unmade_.extract(rule)) make_options(rule, counted.mapped());
    return options_[rule];
  }

  Sequence symbols;                       ///< each option, followed by `end`; the root comes first
  std::array<uint8_t, 256> byte_class{};  ///< Bytes that no symbol tells apart share one.

  std::vector<bool> can_be_empty;  ///< by rule
  std::vector<uint32_t> ranks;     ///< by rule: above those of the rules that it can begin with
  std::vector<bool> may_return;    ///< by symbol: whether its option can be empty from there on

 private:
  void find_returns() {
    const size_t known = may_return.size();
    may_return.resize(symbols.size());
    for (size_t place = symbols.size(); place-- > known;) {
      const Symbol& symbol = symbols[place];
      may_return[place] = symbol.kind == Symbol::end ||
                          (symbol.kind == Symbol::rule && can_be_empty[symbol.index] && may_return[place + 1]);
    }
  }

  /// Each option is a letter, and then the rule for the next state and length.
  void make_options(uint32_t rule, const CountedRule& from) {
    std::vector<uint32_t> starts;
    const size_t length = from.texts->next_length(from.length);
    for (const auto& [letter, state] : from.texts->moves(from.state)) {
      if (!from.texts->can_end_after(state, length)) continue;
      const auto [next, fresh] = made_.try_emplace({from.letters.get(), state, length}, options_.size());
      if (fresh) {
        unmade_[next->second] = {from.texts, from.letters, state, length};
        options_.emplace_back();
        can_be_empty.push_back(from.texts->ends_at(state, length));
        ranks.push_back(next->second);  // No rule begins with it, so any rank above those of the letters will do.
      }
      starts.push_back(static_cast<uint32_t>(symbols.size()));
      symbols.insert(symbols.end(),
                     {(*from.letters)[letter], {.kind = Symbol::rule, .index = next->second}, {Symbol::end}});
    }
    options_[rule] = std::move(starts);
    find_returns();
  }

  /// Takes away the rules that begin with none that is left. The others lead into a circle, and are refused.
  void rank(const Rules& rules) {
    std::vector<std::vector<size_t>> firsts(can_be_empty.size()), callers(firsts.size());
    std::vector<size_t> left(firsts.size()), taken;
    for (size_t rule = 0; rule < firsts.size(); ++rule) {
      for (const Sequence& option : rules.all()[rule].options) {
        for (const Symbol& symbol : option) {
          const bool loops = symbol.index == rule && &symbol == &option.back();  // That needs no stack.
          if (symbol.kind != Symbol::rule || loops) break;
          firsts[rule].push_back(symbol.index);
          callers[symbol.index].push_back(rule);
          if (!can_be_empty[symbol.index]) break;
        }
      }
      left[rule] = firsts[rule].size();
      if (left[rule] == 0) taken.push_back(rule);
    }
    ranks.resize(firsts.size());
    for (size_t i = 0; i < taken.size(); ++i) {
      ranks[taken[i]] = static_cast<uint32_t>(i);
      for (const size_t caller : callers[taken[i]]) {
        if (--left[caller] == 0) taken.push_back(caller);
      }
    }
    if (taken.size() == left.size()) return;

    auto rule = static_cast<size_t>(std::ranges::max_element(left) - left.begin());
    for (size_t steps = 0; steps < left.size() || (rules.all()[rule].name.empty() && steps < 2 * left.size());
         ++steps) {
      std::ranges::swap(firsts[rule][0], *std::ranges::find_if(firsts[rule], [&](size_t r) { return left[r] > 0; }));
      rule = firsts[rule][0];
    }
    throw Error(ErrorCode::unsupported, "'{}' is left-recursive: it can begin with itself", rules.all()[rule].name);
  }

  std::vector<std::vector<uint32_t>> options_;  // by rule, where each begins
  std::map<uint32_t, CountedRule> unmade_;
  std::map<std::tuple<const Sequence*, uint32_t, size_t>, uint32_t> made_;  // by letters, state and length
};

}  // namespace tfx::detail::grammar
