#pragma once

// Keeps untrusted text from spelling the markers that give a prompt its structure.
//
// A template may trim, cut and join what it is given, so a marker cannot be told from the text alone. Escaping instead
// marks each character that could be the first or the last sign of one, such as `<` and `>`. A marker in the finished
// prompt is text if it holds a marked character. Elsewhere the marks change nothing.

#include <algorithm>
#include <bitset>
#include <ranges>
#include <vector>

#include "tfx/text/tokenizer/merger.hpp"
#include "tfx/text/utf8.hpp"

namespace tfx::detail {

/// Says that the next character is untrusted. U+FDD0 is a noncharacter, which Unicode reserves for such internal use;
/// where a text has one itself, it is escaped like any other.
inline constexpr std::string_view literal_mark = "\xEF\xB7\x90";

/// Whether this is ASCII punctuation, but for the underscore, which is part of names.
constexpr bool is_sign(char c) {
  return c > ' ' && c < 0x7F && c != '_' && (c < '0' || c > '9') && ((c | 0x20) < 'a' || (c | 0x20) > 'z');
}

/// An escaped text, taken apart into its plain text and the places of its marks.
class MarkedText {
 public:
  explicit MarkedText(std::string_view escaped) {
    for (size_t at = escaped.find(literal_mark);
         at != std::string_view::npos && at + literal_mark.size() < escaped.size(); at = escaped.find(literal_mark)) {
      text_ += escaped.substr(0, at);
      marks_.push_back(text_.size());
      text_ += escaped[at + literal_mark.size()];
      escaped.remove_prefix(at + literal_mark.size() + 1);
    }
    text_ += escaped;
  }

  std::string_view text() const { return text_; }

  bool is_marked(size_t begin, size_t length) const {
    const auto mark = std::ranges::lower_bound(marks_, begin);
    return mark != marks_.end() && *mark < begin + length;
  }

 private:
  std::string text_;
  std::vector<size_t> marks_;
};

/// The kind of thing that a marker delimits. Text is kept from the markers up to some scope, and the later ones are
/// harmless in it.
enum class Scope : uint8_t {
  turn,     ///< turns and tool results
  token,    ///< anything else that has a token of its own, such as Qwen3's `<think>`
  call,     ///< the parts of a tool call
  listing,  ///< the parts of the list of tools
};

/// A spelling that gives a prompt structure.
struct Marker {
  std::string text;
  Scope scope = Scope::turn;
  Token token = Merger::no_token;  ///< if it has its own
};

/// The markers of one template and tokenizer. Every control token is a marker of turns unless it is listed here, and
/// needs only `watch`.
class Markers {
 public:
  /// Makes `escape` mark the first and the last sign of `marker`. One without signs is marked only where it stands
  /// whole, because marks on letters would keep a template from knowing its keys and types.
  void watch(std::string_view marker) {
    if (std::ranges::none_of(marker, is_sign)) {
      word_starts_.set(static_cast<uint8_t>(marker[0]));
      words_.emplace_back(marker);
      return;
    }
    signs_.set(static_cast<uint8_t>(*std::ranges::find_if(marker, is_sign)));
    signs_.set(static_cast<uint8_t>(*std::ranges::find_if(std::views::reverse(marker), is_sign)));
  }

  /// Replaces one of the same text. Without `watch`, only marks put by hand make it text.
  void add(Marker marker) {
    first_bytes_.set(static_cast<uint8_t>(marker.text[0]));
    const auto place = std::ranges::lower_bound(all_, marker.text, {}, &Marker::text);
    if (place != all_.end() && place->text == marker.text) {
      *place = std::move(marker);
    } else {
      all_.insert(place, std::move(marker));
    }
  }

  /// The longest that `text` begins with, or null.
  const Marker* at(std::string_view text) const {
    if (text.empty() || !first_bytes_[static_cast<uint8_t>(text[0])]) return nullptr;
    while (!text.empty()) {
      const auto after =
          std::ranges::upper_bound(all_, text, {}, [](const Marker& m) { return std::string_view(m.text); });
      if (after == all_.begin()) break;
      const Marker& nearest = *(after - 1);
      if (text.starts_with(nearest.text)) return &nearest;
      // Any that fits is also a beginning of the nearest one.
      text = {text.begin(), std::ranges::mismatch(text, nearest.text).in1};
    }
    return nullptr;
  }

  bool contains(std::string_view text) const {
    const Marker* marker = at(text);
    return marker != nullptr && marker->text == text;
  }

  size_t count_in(std::string_view text) const {
    size_t count = 0;
    for (; !text.empty(); text.remove_prefix(1)) count += at(text) != nullptr ? 1 : 0;
    return count;
  }

  /// Keeps `text` from the markers up to `scope`.
  std::string escape(std::string_view text, Scope scope) const {
    std::string escaped;
    while (!text.empty()) {
      size_t length = 1;
      if (const Marker* marker = at(text); marker != nullptr && marker->scope > scope) {
        length = marker->text.size();
      } else if (text.starts_with(literal_mark) || is_watched(text)) {
        escaped += literal_mark;
      }
      escaped += text.substr(0, length);
      text.remove_prefix(length);
    }
    return escaped;
  }

 private:
  bool is_watched(std::string_view text) const {
    const auto byte = static_cast<uint8_t>(text[0]);
    const auto begins = [&](std::string_view word) { return text.starts_with(word); };
    return signs_[byte] || (word_starts_[byte] && std::ranges::any_of(words_, begins));
  }

  std::vector<Marker> all_;  // in the order of their texts
  std::vector<std::string> words_;
  std::bitset<256> first_bytes_, signs_, word_starts_;
};

}  // namespace tfx::detail
