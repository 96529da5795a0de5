#pragma once

#include <charconv>

#include "tfx/text/calls/patterns.hpp"
#include "tfx/text/jinja/json_value.hpp"
#include "tfx/text/sampling/stop_strings.hpp"

namespace tfx::detail {

/// Appends `text` as the inside of a JSON string.
inline void append_escaped(std::string& json, std::string_view text) {
  if (text.empty()) return;
  const std::string quoted = jinja::json_text(text);
  json.append(quoted, 1, quoted.size() - 2);
}

/// A reader of one literal of JSON or Python, which writes it as JSON while it arrives.
class LiteralReader {
 public:
  /// `raw_quote` is a notation's own, `CallNotation::quote`.
  explicit LiteralReader(std::string_view raw_quote = {}) : raw_quote_(raw_quote) {}

  /// Takes from `rest` all that it can, and appends to `json`. Call it again with more text while it is undecided.
  Verdict read(Unread& rest, std::string& json) {
    Verdict verdict = Verdict::yes;
    while (verdict == Verdict::yes && (!closers_.empty() || !quote_.empty() || next_ != Next::comma)) {
      if (quote_.empty()) rest.text = strip_left(rest.text);
      verdict = rest.text.empty() ? rest.lacking() : quote_.empty() ? read_token(rest, json) : read_string(rest, json);
    }
    return verdict;
  }

  /// Returns the JSON of a text that is exactly one literal.
  static std::optional<std::string> whole(std::string_view text) {
    Unread rest{text, true};
    std::string json;
    if (LiteralReader().read(rest, json) != Verdict::yes || !strip_left(rest.text).empty()) return std::nullopt;
    return json;
  }

 private:
  enum class Next : uint8_t { value, item, colon, comma };

  bool in_object() const { return closers_.ends_with('}'); }

  Verdict read_token(Unread& rest, std::string& json) {
    const char sign = rest.text[0];
    if (closers_.ends_with(sign) && (next_ == Next::item || next_ == Next::comma)) {
      json += sign == '}' ? '}' : ']';
      closers_.pop_back();
      next_ = Next::comma;
    } else if (next_ == Next::colon || next_ == Next::comma) {
      if (sign != (next_ == Next::colon ? ':' : ',')) return Verdict::no;
      lead_ = next_ == Next::colon ? ": " : ", ";
      next_ = next_ == Next::colon ? Next::value : Next::item;
    } else {
      return read_item(rest, json, next_ == Next::item && in_object());
    }
    rest.skip(1);
    return Verdict::yes;
  }

  /// Reads a scalar or a key, or the start of a string, a list or an object.
  Verdict read_item(Unread& rest, std::string& json, bool is_key) {
    const auto write = [&](std::string_view text, Next next) {
      json.append(std::exchange(lead_, {})).append(text);
      next_ = next;
      return Verdict::yes;
    };
    const Next after = is_key ? Next::colon : Next::comma;
    for (const std::string_view quote :
         std::initializer_list<std::string_view>{raw_quote_, R"(""")", "'''", "\"", "'"}) {
      const Verdict verdict = quote.empty() ? Verdict::no : rest.accept(quote);
      if (verdict == Verdict::yes) quote_ = quote;
      if (verdict != Verdict::no) return verdict == Verdict::yes ? write("\"", after) : verdict;
    }
    if (const size_t kind = std::string_view("{[(").find(rest.text[0]); kind != std::string_view::npos) {
      if (is_key || closers_.size() >= max_json_depth / 2) return Verdict::no;
      closers_ += "}])"[kind];
      rest.skip(1);
      return write(kind == 0 ? "{" : "[", Next::item);
    }
    constexpr size_t longest_word = 1024;
    const std::string_view start = rest.text.substr(0, longest_word);
    const size_t end = start.find_first_of(is_key ? "\n\"'{}<,:" : " \t\r\n\"'()[]{}<>,:;=");
    if (end == std::string_view::npos && start.size() == longest_word) return Verdict::no;
    if (end == std::string_view::npos && !rest.is_last) return Verdict::undecided;
    const std::string_view word = strip_right(start.substr(0, end));
    const std::string scalar = is_key ? jinja::json_text(word) : std::string(in_json(word));
    if (word.empty() || (is_key ? raw_quote_.empty() : !nlohmann::json::accept(scalar))) return Verdict::no;
    rest.skip(word.size());
    return write(scalar, after);
  }

  static std::string_view in_json(std::string_view word) {
    return word == "True" ? "true" : word == "False" ? "false" : word == "None" ? "null" : word;
  }

  Verdict read_string(Unread& rest, std::string& json) {
    const auto copy = [&](size_t bytes) {
      append_escaped(json, rest.text.substr(0, bytes));
      rest.skip(bytes);
      return Verdict::yes;
    };
    const char signs[]{quote_[0], quote_ == raw_quote_ ? quote_[0] : '\\'};
    if (const size_t sign = rest.text.find_first_of(signs, 0, 2); sign > 0)
      return copy(std::min(sign, rest.text.size()));
    if (rest.text[0] != quote_[0]) return read_escape(rest, json);
    const Verdict ends = at_closing_quote(rest);
    if (ends != Verdict::yes) return ends == Verdict::no ? copy(first_char(rest.text).length) : ends;
    rest.skip(std::exchange(quote_, {}).size());
    json += '"';
    return Verdict::yes;
  }

  /// Some templates teach 'it's' without an escape, so a single quote ends a string only where the syntax goes on.
  Verdict at_closing_quote(Unread rest) const {
    if (const Verdict verdict = rest.accept(quote_); verdict != Verdict::yes || quote_ != "'") return verdict;
    if (rest.accept(" ") == Verdict::undecided || rest.text.empty())
      return rest.is_last ? Verdict::yes : rest.lacking();
    return std::string_view(",:)]}\n").find(rest.text[0]) != std::string_view::npos ? Verdict::yes : Verdict::no;
  }

  static Verdict read_code(Unread& rest, std::string_view prefix, size_t digits, uint32_t& code) {
    if (const Verdict verdict = rest.accept(prefix); verdict != Verdict::yes) return verdict;
    const std::string_view text = rest.text.substr(0, digits);
    if (std::from_chars(text.data(), text.data() + text.size(), code, 16).ptr != text.data() + text.size())
      return Verdict::no;
    rest.skip(text.size());
    return text.size() == digits ? Verdict::yes : rest.lacking();
  }

  static Verdict read_escape(Unread& rest, std::string& json) {
    if (rest.text.size() < 2) return rest.lacking();
    const char letter = rest.text[1];
    std::string text;
    Unread after = rest;
    if (uint32_t code = 0, low = 0; letter == 'u' || letter == 'x') {
      const Verdict verdict = read_code(after, rest.text.substr(0, 2), letter == 'u' ? 4 : 2, code);
      if (verdict == Verdict::undecided) return verdict;
      Unread paired = after;
      const Verdict pair = code >> 10 == 0xD800 >> 10 ? read_code(paired, "\\u", 4, low) : Verdict::no;
      if (verdict == Verdict::yes && pair == Verdict::undecided) return pair;
      if (pair == Verdict::yes && low >> 10 == 0xDC00 >> 10) {
        code = 0x10000 + ((code & 0x3FF) << 10) + (low & 0x3FF);
        after = paired;
      }
      if (verdict == Verdict::yes) append_utf8(text, code >> 11 == 0xD800 >> 11 ? 0xFFFD : code);
    } else if (const size_t known = std::string_view("nrtbf\\/\"'").find(letter); known != std::string_view::npos) {
      text = "\n\r\t\b\f\\/\"'"[known];
      after.skip(2);
    }
    // As in Python, a backslash that begins no escape stands for itself.
    append_escaped(json, text.empty() ? "\\" : text);
    rest.text = text.empty() ? rest.text.substr(1) : after.text;
    return Verdict::yes;
  }

  std::string_view raw_quote_;
  std::string_view quote_;  // This is the quote of the string that is open, if one is.
  std::string_view lead_;   // A comma is written only once an item follows it.
  std::string closers_;     // These close the open lists and objects, the innermost last.
  Next next_ = Next::value;
};

}  // namespace tfx::detail
