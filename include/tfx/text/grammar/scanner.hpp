#pragma once

#include <charconv>
#include <optional>

#include "tfx/text/grammar/rules.hpp"

namespace tfx::detail::grammar {

/// The notation that GBNF and regular expressions share: characters, escapes, classes and counts.
class Scanner {
 protected:
  Scanner(Rules& rules, std::string_view source) : rules_(&rules), source_(source), rest_(source) {}

  template <class... Args>
  [[noreturn]] void fail(fmt::format_string<Args...> message, Args&&... args) const {
    const std::string_view before = source_.substr(0, source_.size() - rest_.size());
    throw Error(ErrorCode::invalid_argument, "line {}, column {}: {}", std::ranges::count(before, '\n') + 1,
                before.size() - before.rfind('\n'), fmt::format(message, std::forward<Args>(args)...));
  }

  bool accept(std::string_view word) {
    if (!rest_.starts_with(word)) return false;
    rest_.remove_prefix(word.size());
    return true;
  }
  void expect(std::string_view word) {
    if (!accept(word)) fail("'{}' is missing", word);
  }
  bool at_any_of(std::string_view characters) const {
    return !rest_.empty() && characters.find(rest_[0]) != std::string_view::npos;
  }
  void check_nesting(size_t depth) const {
    if (depth > max_nesting) fail("groups nest more than {} deep", max_nesting);
  }

  /// Reads one character, which may be escaped.
  char32_t character() {
    if (!accept("\\")) return plain_character();
    const char32_t letter = plain_character();
    if (letter == 'x' || letter == 'u' || letter == 'U') return code(letter == 'x' ? 2 : letter == 'u' ? 4 : 8);
    if (const size_t named = std::u32string_view(U"nrtfv").find(letter); named != std::string_view::npos) {
      return U"\n\r\t\f\v"[named];
    }
    if (letter < 0x80 && std::isalnum(static_cast<int>(letter)) != 0) {
      fail("the escape '\\{}' is not supported", static_cast<char>(letter));
    }
    return letter;
  }

  /// Reads \d, \w, \s or one of their opposites.
  std::optional<CharSet> shorthand() {
    CharSet digits{{'0', '9'}}, word{{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}}, blanks{{9, 13}, {' ', ' '}};
    if (accept("\\d")) return digits;
    if (accept("\\w")) return word;
    if (accept("\\s")) return blanks;
    if (accept("\\D")) return ascii().without(digits);
    if (accept("\\W")) return ascii().without(word);
    if (accept("\\S")) return ascii().without(blanks);
    return std::nullopt;
  }

  /// Reads a class of characters, after its '['.
  CharSet character_class() {
    const bool inverted = accept("^");
    CharSet set, universe = CharSet().inverse();
    while (!accept("]")) {
      if (const std::optional<CharSet> more = shorthand()) {
        set.add(*more);
        universe = ascii();
        continue;
      }
      const char32_t first = character(), last = !rest_.starts_with("-]") && accept("-") ? character() : first;
      if (last < first) fail("a range of characters runs backwards");
      set.add(first, last);
    }
    return inverted ? universe.without(set) : set;
  }

  /// Returns `item` under the *, +, ? or {m,n} that comes next, if one does.
  std::optional<Symbol> repetition(Symbol item) {
    if (accept("*")) return rules_->repeat(item, 0, unbounded);
    if (accept("+")) return rules_->repeat(item, 1, unbounded);
    if (accept("?")) return rules_->repeat(item, 0, 1);
    if (!accept("{")) return std::nullopt;
    const std::optional<size_t> least = count(), most = accept(",") ? count().value_or(unbounded) : least;
    if (!most || least > most) fail("a repetition needs the form {{m}}, {{m,}} or {{m,n}}, with m at most n");
    expect("}");
    return rules_->repeat(item, least.value_or(0), *most);
  }

  Rules* rules_;
  std::string_view source_, rest_;

 private:
  /// Engines disagree on which other characters the shorthands stand for.
  static CharSet ascii() { return {{' ', '~'}}; }

  char32_t plain_character() {
    if (rest_.empty()) fail("the text ends inside a string or a class");
    const Utf8Char next = first_char(rest_);
    if (next.state != Utf8Char::whole) fail("this is not UTF-8");
    rest_.remove_prefix(next.length);
    return next.code;
  }

  char32_t code(size_t digits) {
    uint32_t value = 0;
    const std::string_view text = rest_.substr(0, digits);
    const char* end = std::from_chars(text.data(), text.data() + text.size(), value, 16).ptr;
    if (std::cmp_not_equal(end - text.data(), digits) || value > CharSet::last_code) {
      fail("the escape needs a code point in {} hexadecimal digits", digits);
    }
    rest_.remove_prefix(digits);
    return value;
  }

  std::optional<size_t> count() {
    rest_ = strip_left(rest_);
    uint32_t value = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (error != std::errc{}) return std::nullopt;
    rest_ = strip_left(rest_.substr(static_cast<size_t>(end - rest_.data())));
    return value;
  }
};

}  // namespace tfx::detail::grammar
