#pragma once

#include <utf8proc.h>

#include <charconv>
#include <optional>

#include "tfx/text/grammar/rules.hpp"

namespace tfx::detail::grammar {

/// The notation that GBNF and regular expressions share: characters, escapes, classes and counts.
class Scanner {
 protected:
  /// How often something is repeated.
  struct Count {
    size_t least = 1, most = 1;
  };

  explicit Scanner(std::string_view source) : source_(source), rest_(source) {}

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

  /// Reads \d, \w, \s, \p{…} or one of their opposites.
  std::optional<CharSet> shorthand() {
    constexpr std::string_view letters = "dwspDWSP";
    const size_t index = rest_.size() > 1 && rest_[0] == '\\' ? letters.find(rest_[1]) : std::string_view::npos;
    if (index == std::string_view::npos) return std::nullopt;
    rest_.remove_prefix(2);
    const char letter = letters[index % 4];
    const bool is_opposite = index >= 4;
    CharSet set = letter == 'd'   ? CharSet{{'0', '9'}}
                  : letter == 'w' ? CharSet{{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}}
                  : letter == 's' ? CharSet{{9, 13}, {' ', ' '}}
                                  : category();
    if (widely_ != is_opposite && letter == 's') {
      set.add({{0x1C, 0x1F},
               {0x85, 0x85},
               {0xA0, 0xA0},
               {0x1680, 0x1680},
               {0x2000, 0x200A},
               {0x2028, 0x2029},
               {0x202F, 0x202F},
               {0x205F, 0x205F},
               {0x3000, 0x3000},
               {0xFEFF, 0xFEFF}});
    } else if (widely_ != is_opposite && letter != 'p') {
      set.add(0x80, CharSet::last_code);
    }
    return is_opposite ? set.inverse() : set;
  }

  /// Reads a class of characters, after its '['.
  CharSet character_class() {
    const bool inverted = accept("^");
    if (inverted) widely_ = !widely_;
    CharSet set;
    while (!accept("]")) {
      if (const std::optional<CharSet> more = shorthand()) {
        set.add(*more);
        continue;
      }
      const char32_t first = character();
      const bool is_range = !rest_.starts_with("-]") && !rest_.starts_with("-\\w") && !rest_.starts_with("-\\d") &&
                            !rest_.starts_with("-\\s") && accept("-");
      const char32_t last = is_range ? character() : first;
      if (last < first) fail("a range of characters runs backwards");
      set.add(first, last);
    }
    if (inverted) widely_ = !widely_;
    return inverted ? set.inverse() : set;
  }

  /// Reads the *, +, ? or {m,n} that comes next, if one does.
  std::optional<Count> repetition() {
    if (accept("*")) return Count{0, unbounded};
    if (accept("+")) return Count{1, unbounded};
    if (accept("?")) return Count{0, 1};
    if (!accept("{")) return std::nullopt;
    const std::optional<size_t> least = count(), most = accept(",") ? count().value_or(unbounded) : least;
    if (!most || least > most) fail("a repetition needs the form {{m}}, {{m,}} or {{m,n}}, with m at most n");
    expect("}");
    return Count{least.value_or(0), *most};
  }

  /// Engines disagree on which characters beyond ASCII the shorthands stand for. With this, a set has those that it has
  /// in any engine, and otherwise those that it has in all.
  bool widely_ = false;
  std::string_view source_, rest_;

 private:
  /// Reads the {L} or {Lu} of a general category. Unicode assigns none but private use to the planes that are skipped.
  CharSet category() {
    constexpr size_t most_categories = 64;
    if (++categories_ > most_categories) fail("there are more than {} Unicode categories", most_categories);
    expect("{");
    const std::string_view name = rest_.substr(0, rest_.find('}'));
    if (name.empty() || name.size() > 2 || name == "C" || name == "Co" || name == "Cn") {
      fail("of Unicode's properties, only categories such as L and Lu are supported");
    }
    rest_.remove_prefix(name.size());
    expect("}");
    CharSet set;
    const auto has = [&](char32_t code) {
      return std::string_view(utf8proc_category_string(static_cast<int32_t>(code))).starts_with(name);
    };
    for (char32_t code = 0; code < 0xE1000; code = code == 0x3FFFF ? 0xE0000 : code + 1) {
      if (!has(code)) continue;
      const char32_t first = code;
      while (has(code + 1)) ++code;
      set.add(first, code);
    }
    if (set.ranges().empty()) fail("'{}' is no Unicode category", name);
    return set;
  }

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

  size_t categories_ = 0;
};

}  // namespace tfx::detail::grammar
