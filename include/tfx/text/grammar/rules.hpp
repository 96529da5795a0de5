#pragma once

// A context-free grammar over bytes, while it is being built.

#include <algorithm>
#include <array>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "tfx/core/error.hpp"
#include "tfx/text/grammar/automaton.hpp"
#include "tfx/text/utf8.hpp"

namespace tfx::detail::grammar {

/// Grammars may come from a server's clients, so all that one can consume is bounded.
inline constexpr size_t max_symbols = size_t{1} << 20, max_nesting = 128;

/// One element of a rule: a range of bytes, another rule, or the end.
struct Symbol {
  enum Kind : uint8_t { bytes, rule, end };

  Kind kind;
  uint8_t low = 0, high = 0;  ///< of `bytes`
  uint32_t index = 0;         ///< of a `rule`
};

using Sequence = std::vector<Symbol>;

/// The texts of an automaton that have a length within some bounds. Its rules, one for each state and length, would be
/// too many to write down, so a matcher makes those that it comes to.
struct CountedRule {
  std::shared_ptr<const CountedTexts> texts;
  std::shared_ptr<const Sequence> letters;  ///< how each of the automaton's sets of characters is spelt
  uint32_t state = 0;
  size_t length = 0;
};

/// A grammar under construction.
class Rules {
 public:
  struct Rule {
    std::string name;  ///< for messages
    std::vector<Sequence> options;
  };

  const std::vector<Rule>& all() const { return rules_; }
  const std::map<uint32_t, CountedRule>& counted_rules() const { return counted_; }

  /// Calls `build`. If that throws, the rules that it has made are taken back.
  template <class Build>
  auto attempt(const Build& build) {
    const size_t rules = rules_.size(), symbols = symbols_;
    try {
      return build();
    } catch (...) {
      rules_.resize(rules);
      counted_.erase(counted_.lower_bound(static_cast<uint32_t>(rules)), counted_.end());
      ladders_.clear();
      symbols_ = symbols;
      throw;
    }
  }

  /// A rule that matches nothing until it is defined.
  Symbol declare(std::string name = {}) {
    count(1);
    rules_.push_back({std::move(name), {}});
    return {.kind = Symbol::rule, .index = static_cast<uint32_t>(rules_.size() - 1)};
  }
  Symbol define(Symbol rule, std::vector<Sequence> options) {
    for (const Sequence& option : options) count(option.size() + 1);
    rules_[rule.index].options = std::move(options);
    return rule;
  }

  Symbol choice(std::vector<Sequence> options) {
    return options.size() == 1 && options[0].size() == 1 ? options[0][0] : define(declare(), std::move(options));
  }
  Symbol sequence(Sequence parts) { return choice({std::move(parts)}); }
  Symbol optional(Sequence parts) { return choice({std::move(parts), {}}); }

  Symbol literal(std::string_view text) {
    require_room(text.size());
    Sequence parts;
    for (const char byte : text) parts.push_back(byte_range(byte, byte));
    return sequence(std::move(parts));
  }

  Symbol repeat(Symbol item, size_t least, size_t most) {
    if (least > most) throw Error(ErrorCode::invalid_argument, "a repetition of {} to {} is empty", least, most);
    require_room(least);
    Sequence parts(least, item);
    if (most == unbounded) {
      const Symbol loop = declare();
      parts.push_back(define(loop, {{item, loop}, {}}));
    } else if (most > least) {
      Sequence& up_to = ladders_[{item.index, item.kind == Symbol::rule ? -1 : item.low << 8 | item.high}];
      while (up_to.size() < most - least)
        up_to.push_back(optional(up_to.empty() ? Sequence{item} : Sequence{item, up_to.back()}));
      parts.push_back(up_to[most - least - 1]);
    }
    return sequence(std::move(parts));
  }

  /// The options are stand-ins, which show what the texts can begin with and whether one is empty.
  Symbol counted(std::shared_ptr<const CountedTexts> texts, Sequence letters) {
    if (!texts->can_end_after(0, 0)) return declare();
    std::vector<Sequence> options;
    for (const Symbol& letter : letters) options.push_back({letter});
    if (texts->ends_at(0, 0)) options.emplace_back();
    const Symbol rule = define(declare(), std::move(options));
    counted_[rule.index] = {std::move(texts), std::make_shared<const Sequence>(std::move(letters))};
    return rule;
  }

  /// Matches one character, in valid UTF-8.
  Symbol character(const CharSet& set) {
    constexpr std::array<CharSet::Range, 5> of_one_length{
        {{0, 0x7F}, {0x80, 0x7FF}, {0x800, 0xD7FF}, {0xE000, 0xFFFF}, {0x10000, CharSet::last_code}}};
    std::vector<Sequence> options;
    for (const auto& [first, last] : set.ranges()) {
      for (const auto& [floor, ceiling] : of_one_length) {
        if (first > ceiling || last < floor) continue;
        std::string low, high;
        append_utf8(low, std::max(first, floor));
        append_utf8(high, std::min(last, ceiling));
        options.push_back({between(low, high, std::string(low.size(), '\x80'), std::string(low.size(), '\xBF'))});
      }
    }
    return choice(std::move(options));
  }

 private:
  /// The strings from `low` to `high` in an odometer's order, in which byte i turns from `floor[i]` to `ceiling[i]`.
  /// All four have one length.
  Symbol between(std::string_view low, std::string_view high, std::string_view floor, std::string_view ceiling) {
    if (low.size() == 1) return byte_range(low[0], high[0]);
    const auto after = [&](char first, char last, std::string_view from, std::string_view to) {
      return Sequence{byte_range(first, last),
                      between(from.substr(1), to.substr(1), floor.substr(1), ceiling.substr(1))};
    };
    if (low[0] == high[0]) return sequence(after(low[0], low[0], low, high));
    std::vector<Sequence> options;
    char first = low[0], last = high[0];
    if (low.substr(1) != floor.substr(1)) options.push_back(after(low[0], low[0], low, ceiling)), ++first;
    if (high.substr(1) != ceiling.substr(1)) options.push_back(after(high[0], high[0], floor, high)), --last;
    if (static_cast<uint8_t>(first) <= static_cast<uint8_t>(last))
      options.push_back(after(first, last, floor, ceiling));
    return choice(std::move(options));
  }

  static Symbol byte_range(char low, char high) {
    return {Symbol::bytes, static_cast<uint8_t>(low), static_cast<uint8_t>(high)};
  }

  void require_room(size_t more) const {
    if (more > max_symbols - symbols_)
      throw Error(ErrorCode::unsupported, "it takes more than {} symbols", max_symbols);
  }
  void count(size_t more) {
    require_room(more);
    symbols_ += more;
  }

  std::vector<Rule> rules_;
  std::map<std::pair<uint32_t, int>, Sequence> ladders_;  // by item: up to 1 of it, up to 2, and so on
  std::map<uint32_t, CountedRule> counted_;
  size_t symbols_ = 0;
};

}  // namespace tfx::detail::grammar
