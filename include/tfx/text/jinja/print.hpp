#pragma once

// Values as text: Python's `str` and `repr`, and its `json.dumps`.

#include <cmath>

#include "tfx/text/jinja/value.hpp"
#include "tfx/text/utf8.hpp"

namespace tfx::detail::jinja {

/// The settings of a `Printer`.
struct PrintStyle {
  bool json = false;
  bool ascii = false, sort_keys = false;
  std::optional<std::string> indent{};
  std::string comma = ", ", colon = ": ";
};

/// A printer of values, in Python's notation or as JSON.
class Printer {
 public:
  explicit Printer(PrintStyle style) : style_(std::move(style)) {}

  std::string print(const Value& value) && {
    write(value, 0);
    return std::move(out_);
  }

 private:
  void write(const Value& value, size_t depth) {
    const auto word = [&](std::string_view json, std::string_view python) { out_ += style_.json ? json : python; };
    if (value.is<Null>()) {
      word("null", "None");
    } else if (value.is<bool>()) {
      value.truth() ? word("true", "True") : word("false", "False");
    } else if (value.is<int64_t>()) {
      out_ += std::to_string(value.integer());
    } else if (value.is<double>()) {
      const std::string digits = fmt::format("{}", value.number());
      out_ += digits.find_first_of(".en") == std::string::npos ? digits + ".0" : digits;
    } else if (value.is<std::string>()) {
      write_string(value.text());
    } else if (const auto* items = value.as<List>()) {
      const bool tuple = value.is_tuple() && !style_.json;
      write_each(*items, tuple ? "(" : "[",
                 !tuple               ? "]"
                 : items->size() == 1 ? ",)"
                                      : ")",
                 depth, [&](const Value& item) { write(item, depth + 1); });
    } else if (const auto* pairs = value.as<Pairs>()) {
      write_pairs(*pairs, depth);
    } else if (style_.json) {
      value.refuse("a JSON value");
    } else {
      out_ += value.is<Undefined>() ? "Undefined" : fmt::format("<{}>", value.type());
    }
    check_size(out_.size());
  }

  void write_pairs(Pairs pairs, size_t depth) {
    if (style_.sort_keys) {
      std::ranges::stable_sort(pairs, [&](const auto& a, const auto& b) { return less(a.first, b.first, sorting_); });
    }
    write_each(pairs, "{", "}", depth, [&](const auto& pair) {
      const bool quote = style_.json && !pair.first.template is<std::string>();
      write(quote ? Printer(style_).print(pair.first) : pair.first, depth + 1);
      out_ += style_.colon;
      write(pair.second, depth + 1);
    });
  }

  template <class Items, class Write>
  void write_each(const Items& items, std::string_view open, std::string_view close, size_t depth,
                  const Write& write_item) {
    const auto new_line = [&](size_t level) {
      if (!style_.indent || items.empty()) return;
      check_size(level * style_.indent->size());
      out_ += '\n';
      for (size_t i = 0; i < level; ++i) out_ += *style_.indent;
    };
    out_ += open;
    for (const auto& item : items) {
      if (&item != items.data()) out_ += style_.comma;
      new_line(depth + 1);
      write_item(item);
    }
    new_line(depth);
    out_ += close;
  }

  void write_string(std::string_view text) {
    const auto has = [&](char c) { return text.find(c) != std::string_view::npos; };
    const char quote = style_.json || (has('\'') && !has('"')) ? '"' : '\'';
    const std::string_view named = style_.json ? "\n\r\t\b\f" : "\n\r\t";
    out_ += quote;
    while (!text.empty()) {
      const Utf8Char next = first_char(text);
      const uint32_t code = next.code;
      if (text[0] == quote || code == '\\') {
        out_ += {'\\', text[0]};
      } else if (const size_t letter = named.find(text[0]); letter != std::string_view::npos) {
        out_ += {'\\', "nrtbf"[letter]};
      } else if (!style_.json && (code < 0x20 || (code >= 0x7F && code <= 0xA0))) {
        out_ += fmt::format("\\x{:02x}", code);
      } else if (style_.ascii && code > 0xFFFF) {
        out_ += fmt::format("\\u{:04x}\\u{:04x}", 0xD7C0 + (code >> 10), 0xDC00 + (code & 0x3FF));
      } else if (code < 0x20 || (style_.ascii && code >= 0x7F) || (!style_.json && code > 0xA0 && is_space(code))) {
        out_ += fmt::format("\\u{:04x}", code);
      } else {
        out_ += text.substr(0, next.length);
      }
      text.remove_prefix(next.length);
      check_size(out_.size());
    }
    out_ += quote;
  }

  PrintStyle style_;
  std::string out_;
  WorkBudget sorting_{ErrorCode::bad_template, "sorting the keys"};
};

/// Returns what `{{ value }}` prints.
inline std::string to_text(const Value& value) {
  if (value.is<Undefined>()) return {};
  return value.is<std::string>() ? value.text() : Printer({}).print(value);
}

inline std::string to_text(const Value& value, WorkBudget& work) {
  work.spend(value.bytes());
  return to_text(value);
}

}  // namespace tfx::detail::jinja
