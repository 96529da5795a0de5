#pragma once

#include <charconv>

#include "tfx/text/jinja/value.hpp"
#include "tfx/text/utf8.hpp"

namespace tfx::detail::jinja {

/// One token of a template's source.
struct Lexeme {
  /// `output` is `{{`, `statement` is `{%`, and `close` ends either.
  enum Kind : uint8_t { text, output, statement, close, name, literal, symbol, end };
  Kind kind = end;
  std::string spelling{};
  Value value{};
  size_t line = 0;
};

/// A lexer for templates, with `trim_blocks` and `lstrip_blocks` on, as transformers has them.
class Lexer {
 public:
  explicit Lexer(std::string_view source)
      : source_(replace_all(replace_all(source, "\r\n", "\n"), "\r", "\n")), rest_(source_) {
    if (source.size() > max_source) fail("it is longer than {} bytes", max_source);
    rest_ = without_byte_order_mark(rest_);
    if (rest_.ends_with('\n')) rest_.remove_suffix(1);
  }
  Lexer(const Lexer&) = delete;
  Lexer& operator=(const Lexer&) = delete;
  ~Lexer() = default;

  std::vector<Lexeme> run() && {
    while (!rest_.empty()) {
      text_until(next_tag(0));
      if (!rest_.empty()) tag();
    }
    add(Lexeme::end, "the end of the template");
    return std::move(lexemes_);
  }

 private:
  static constexpr size_t npos = std::string_view::npos;

  static bool is_digit(char c) { return c >= '0' && c <= '9'; }
  static bool is_word(char c) { return is_digit(c) || c == '_' || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z'); }

  char peek(size_t offset) const { return offset < rest_.size() ? rest_[offset] : '\0'; }

  std::string_view take(size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    line_ += static_cast<size_t>(std::ranges::count(taken, '\n'));
    if (!taken.empty()) line_start_ = taken.ends_with('\n');
    rest_.remove_prefix(taken.size());
    return taken;
  }

  void skip_space() { take(rest_.size() - strip_left(rest_).size()); }
  void add(Lexeme::Kind kind, std::string_view spelling, Value value = {}) {
    lexemes_.push_back({kind, std::string(spelling), std::move(value), line_});
  }

  size_t next_tag(size_t from) const {
    size_t at = rest_.find('{', from);
    while (at != npos && peek(at + 1) != '{' && peek(at + 1) != '%' && peek(at + 1) != '#') {
      at = rest_.find('{', at + 1);
    }
    return at;
  }

  /// Adds the text before the tag at `offset`, less the whitespace that the tag strips.
  void text_until(size_t offset) {
    const bool began_line = line_start_;
    std::string_view text = take(offset);
    if (peek(2) == '-') {
      text = strip_right(text);
    } else if (!rest_.empty() && peek(1) != '{' && peek(2) != '+') {
      const size_t line = text.rfind('\n') + 1;
      if ((line > 0 || began_line) && strip_left(text.substr(line)).empty()) text = text.substr(0, line);
    }
    if (!text.empty()) add(Lexeme::text, text);
  }

  /// Takes the end of a tag of this kind, if it comes next.
  bool closes(char kind) {
    const char mark = peek(0) == '-' || (peek(0) == '+' && kind != '}') ? peek(0) : '\0';
    const size_t offset = mark == '\0' ? 0 : 1;
    if (peek(offset) != kind || peek(offset + 1) != '}') return false;
    take(offset + 2);
    if (mark == '-') skip_space();
    if (mark == '\0' && kind != '}' && peek(0) == '\n') take(1);
    return true;
  }

  void tag() {
    const char kind = peek(1) == '{' ? '}' : peek(1);
    const size_t first_line = line_, first = lexemes_.size();
    take(peek(2) == '-' || peek(2) == '+' ? 3 : 2);
    if (kind != '#') add(kind == '}' ? Lexeme::output : Lexeme::statement, "the start of a tag");
    for (int braces = 0; skip_space(), braces > 0 || !closes(kind);) {
      if (rest_.empty()) fail("line {}: a tag is never closed", first_line);
      if (kind == '#') {
        take(1);
        continue;
      }
      braces += peek(0) == '{' ? 1 : peek(0) == '}' ? -1 : 0;
      expression_part();
    }
    if (kind == '%' && lexemes_.size() == first + 2 && lexemes_.back().spelling == "raw") {
      lexemes_.resize(first);
      raw_text();
    } else if (kind != '#') {
      add(Lexeme::close, "the end of the tag");
    }
  }

  void raw_text() {
    const auto ends_raw = [&](size_t at) {
      return peek(at + 1) == '%' && strip_left(rest_.substr(at + (peek(at + 2) == '-' ? 3 : 2))).starts_with("endraw");
    };
    size_t at = next_tag(0);
    while (at != npos && !ends_raw(at)) at = next_tag(at + 1);
    if (at == npos) fail("line {}: 'raw' has no 'endraw'", line_);
    text_until(at);
    const size_t kept = lexemes_.size();
    tag();
    lexemes_.resize(kept);
  }

  void expression_part() {
    const char c = peek(0);
    if (c == '"' || c == '\'') return string();
    if (is_digit(c)) return number();
    if (is_word(c)) {
      const auto length = static_cast<size_t>(std::ranges::find_if_not(rest_, is_word) - rest_.begin());
      if (length > max_name) fail("line {}: a name is longer than {} bytes", line_, max_name);
      return add(Lexeme::name, take(length));
    }
    for (const std::string_view pair : {"==", "!=", "<=", ">=", "//", "**"}) {
      if (rest_.starts_with(pair)) return add(Lexeme::symbol, take(2));
    }
    if (std::string_view("+-*/%~<>=()[]{}.,:|").find(c) == npos) {
      fail("line {}: unexpected '{}'", line_, rest_.substr(0, first_char(rest_).length));
    }
    add(Lexeme::symbol, take(1));
  }

  void number() {
    size_t length = 0;
    const auto digits = [&] {
      while (is_digit(peek(length)) || (peek(length) == '_' && is_digit(peek(length + 1)))) ++length;
    };
    digits();
    const size_t whole = length;
    if (peek(length) == '.' && is_digit(peek(length + 1)) && lexemes_.back().spelling != ".") ++length, digits();
    const size_t sign = peek(length + 1) == '-' || peek(length + 1) == '+' ? 1 : 0;
    if ((peek(length) | 0x20) == 'e' && is_digit(peek(length + 1 + sign))) length += 1 + sign, digits();
    const std::string spelling = replace_all(take(length), "_", "");
    const auto parse = [&](auto value) {
      if (std::from_chars(spelling.data(), spelling.data() + spelling.size(), value).ec != std::errc{}) {
        fail("line {}: {} is out of range", line_, spelling);
      }
      add(Lexeme::literal, spelling, value);
    };
    length == whole ? parse(int64_t{}) : parse(double{});
  }

  void string() {
    const char quote = take(1)[0];
    std::string text;
    while (peek(0) != quote) {
      if (rest_.size() < 2) fail("line {}: a string is never closed", line_);
      if (peek(0) == '\\') {
        escape(text);
      } else {
        text += take(1);
      }
    }
    take(1);
    add(Lexeme::literal, "a string", std::move(text));
  }

  void escape(std::string& text) {
    const char letter = take(2)[1];
    if (const size_t simple = std::string_view("ntrabfv0\\'\"").find(letter); simple != npos) {
      text += "\n\t\r\a\b\f\v\0\\'\""[simple];
    } else if (letter == 'x' || letter == 'u' || letter == 'U') {
      const std::string_view digits = take(letter == 'x' ? 2 : letter == 'u' ? 4 : 8);
      uint32_t code = 0;
      const auto parsed = std::from_chars(digits.data(), digits.data() + digits.size(), code, 16);
      if (parsed.ec != std::errc{} || parsed.ptr != digits.data() + digits.size() || code > 0x10FFFF) {
        fail("line {}: a bad \\{} escape", line_, letter);
      }
      append_utf8(text, code);
    } else if (letter != '\n') {
      text += {'\\', letter};
    }
  }

  std::string source_;
  std::string_view rest_;
  size_t line_ = 1;
  bool line_start_ = true;
  std::vector<Lexeme> lexemes_;
};

}  // namespace tfx::detail::jinja
