#pragma once

// A context-free grammar over bytes, while it is being built.

#include <algorithm>
#include <array>
#include <map>
#include <string>
#include <vector>

#include "tfx/core/error.hpp"
#include "tfx/text/utf8.hpp"

namespace tfx::detail::grammar {

/// Grammars may come from a server's clients, so all that one can consume is bounded.
inline constexpr size_t max_symbols = size_t{1} << 20, max_nesting = 128;
inline constexpr size_t unbounded = SIZE_MAX;

/// One element of a rule: a range of bytes, another rule, or the end.
struct Symbol {
  enum Kind : uint8_t { bytes, rule, end };

  Kind kind;
  uint8_t low = 0, high = 0;  ///< of `bytes`
  uint32_t index = 0;         ///< of a `rule`
};

using Sequence = std::vector<Symbol>;

/// A set of code points, as sorted and separate ranges.
class CharSet {
 public:
  static constexpr char32_t last_code = 0x10FFFF;
  using Range = std::pair<char32_t, char32_t>;

  CharSet(std::initializer_list<Range> ranges = {}) {
    for (const auto& [first, last] : ranges) add(first, last);
  }

  const std::map<char32_t, char32_t>& ranges() const { return ranges_; }

  bool contains(char32_t code) const {
    const auto after = ranges_.upper_bound(code);
    return after != ranges_.begin() && std::prev(after)->second >= code;
  }

  void add(char32_t first, char32_t last) {
    for (auto after = ranges_.upper_bound(last + 1);
         after != ranges_.begin() && std::prev(after)->second + 1 >= first;) {
      const auto touching = ranges_.extract(std::prev(after));
      first = std::min(first, touching.key());
      last = std::max(last, touching.mapped());
    }
    ranges_[first] = last;
  }
  void add(const CharSet& more) {
    for (const auto& [first, last] : more.ranges_) add(first, last);
  }

  CharSet inverse() const {
    CharSet others;
    char32_t next = 0;
    for (const auto& [first, last] : ranges_) {
      if (first > next) others.add(next, first - 1);
      next = last + 1;
    }
    if (next <= last_code) others.add(next, last_code);
    return others;
  }

  CharSet without(CharSet unwanted) const {
    unwanted.add(inverse());
    return unwanted.inverse();
  }

 private:
  std::map<char32_t, char32_t> ranges_;
};

/// A grammar under construction.
class Rules {
 public:
  struct Rule {
    std::string name;  ///< for messages
    std::vector<Sequence> options;
  };

  const std::vector<Rule>& all() const { return rules_; }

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

 private:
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
  size_t symbols_ = 0;
};

}  // namespace tfx::detail::grammar
