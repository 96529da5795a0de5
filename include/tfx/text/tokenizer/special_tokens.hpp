#pragma once

#include <array>
#include <set>
#include <unordered_map>

#include "tfx/core/function_ref.hpp"
#include "tfx/text/chat/markers.hpp"
#include "tfx/text/tokenizer/unicode_forms.hpp"
#include "tfx/text/tokenizer/vocabulary.hpp"

namespace tfx::detail {

/// GGUF does not record that Phi-3's added tokens swallow the whitespace after them; only its name tells.
inline bool is_named_phi3(const Metadata& metadata) {
  std::string name = metadata.find<std::string>("general.name").value_or("");
  std::ranges::transform(name, name.begin(), [](unsigned char c) { return static_cast<char>(std::tolower(c)); });
  return name.find("phi-3") != std::string::npos || name.find("phi3") != std::string::npos;
}

inline bool phi3_strips_after(std::string_view added) {
  return added != "<unk>" && added != "<s>" && added != "<|endoftext|>";
}

/// Whether this matches `\w` in a Unicode pattern.
inline bool is_word_character(char32_t code) {
  const utf8proc_category_t category = category_of(code);
  return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_PC && category != UTF8PROC_CATEGORY_NO;
}

/// The tokens that are cut out of a text before any merging.
class SpecialTokens {
 public:
  /// The parts of a text, in order.
  struct Visitor {
    FunctionRef<void(std::string_view)> plain, forged_marker;
    FunctionRef<void(Token)> special;
  };

  /// `spell` gives the text by which an added or a control token is found, or an empty one to leave it out.
  SpecialTokens(const Metadata& metadata, const Vocabulary& vocabulary, const std::set<Token>& ends,
                FunctionRef<std::string(Token)> spell)
      : vocabulary_(&vocabulary) {
    for (Token token = 0; vocabulary.contains(token); ++token) {
      if (!vocabulary.is_control(token) && vocabulary.type(token) != TokenType::user_defined) continue;
      const std::string& text = spellings_[token] = spell(token);
      if (text.empty()) continue;
      by_text_.emplace(text, token);
      lengths_[static_cast<uint8_t>(text[0])].insert(text.size());
      if (vocabulary.is_control(token) || ends.contains(token) || has_bars(text)) markers_.watch(text);
      if (vocabulary.is_control(token)) continue;
      user_defined_.push_back(token);
      if (ends.contains(token) || has_bars(text)) {
        markers_.add({text, ends.contains(token) ? Scope::turn : Scope::token, token});
      }
    }
    const auto ids = [&](std::string_view key) {
      const auto list = metadata.find<std::vector<Token>>(key).value_or(std::vector<Token>{});
      return std::set<Token>(list.begin(), list.end());
    };
    strips_left_ = ids("tokenizer.tfx.strip_left");
    strips_right_ = ids("tokenizer.tfx.strip_right");
    single_words_ = ids("tokenizer.tfx.single_word");

    if (!is_named_phi3(metadata)) return;
    for (const auto& [text, token] : by_text_) {
      if (phi3_strips_after(text)) strips_right_.insert(token);
    }
  }
  SpecialTokens(const SpecialTokens&) = delete;
  SpecialTokens& operator=(const SpecialTokens&) = delete;
  ~SpecialTokens() = default;

  bool empty() const { return by_text_.empty(); }
  /// Returns the markers that are known without a template.
  const Markers& markers() const { return markers_; }
  const std::vector<Token>& user_defined() const { return user_defined_; }

  Token find(std::string_view text) const {
    const auto found = by_text_.find(text);
    return found == by_text_.end() ? Merger::no_token : found->second;
  }

  /// With `markers`, the text is an escaped one.
  void partition(std::string_view text, bool control, const Markers* markers, const Visitor& visit) const {
    const MarkedText marked(markers != nullptr ? text : "");
    if (markers != nullptr) text = marked.text();
    size_t done = 0;
    for (size_t at = 0; at < text.size();) {
      const std::string_view rest = text.substr(at), before = text.substr(done, at - done);
      if (const Marker* marker = markers != nullptr ? markers->at(rest) : nullptr;
          marker != nullptr && marker->token == Merger::no_token && marked.is_marked(at, marker->text.size())) {
        visit.plain(before);
        visit.forged_marker(marker->text);
        done = at += marker->text.size();
        continue;
      }
      const Token token = longest_at(rest, [&](Token found) {
        const std::string& spelling = spellings_.at(found);
        if (single_words_.contains(found) && !stands_alone(text, at, spelling.size())) return false;
        if (vocabulary_->is_control(found)) return control && !marked.is_marked(at, spelling.size());
        return markers == nullptr || !marked.is_marked(at, spelling.size()) || !markers->contains(spelling);
      });
      if (token == Merger::no_token) {
        ++at;
        continue;
      }
      visit.plain(strips_left_.contains(token) ? strip_right(before) : before);
      visit.special(token);
      at += spellings_.at(token).size();
      if (strips_right_.contains(token)) at = text.size() - strip_left(text.substr(at)).size();
      done = at;
    }
    visit.plain(text.substr(done));
  }

 private:
  template <class Accept>
  Token longest_at(std::string_view text, const Accept& accept) const {
    for (const size_t length : lengths_[static_cast<uint8_t>(text[0])]) {
      const Token token = length <= text.size() ? find(text.substr(0, length)) : Merger::no_token;
      if (token != Merger::no_token && accept(token)) return token;
    }
    return Merger::no_token;
  }

  static bool stands_alone(std::string_view text, size_t begin, size_t length) {
    const auto is_word_at = [&](size_t at) {
      return at < text.size() && is_word_character(first_char(text.substr(at)).code);
    };
    size_t previous = begin - 1;  // At the start of the text, this is out of range.
    while (previous > 0 && previous < begin && is_continuation(text[previous])) --previous;
    return !is_word_at(previous) && !is_word_at(begin + length);
  }

  const Vocabulary* vocabulary_;
  std::unordered_map<Token, std::string> spellings_;
  std::unordered_map<std::string_view, Token> by_text_;        // Its keys lie in `spellings_`.
  std::array<std::set<size_t, std::greater<>>, 256> lengths_;  // by first byte
  std::vector<Token> user_defined_;
  Markers markers_;
  std::set<Token> strips_left_, strips_right_, single_words_;
};

}  // namespace tfx::detail
