#pragma once

#include <array>
#include <set>

#include "tfx/text/utf8.hpp"
#include "tfx/text/vocabulary.hpp"

namespace tfx::detail {

/// Says that the next character is plain text, whatever it begins. U+FDD0 is a noncharacter, which Unicode reserves for
/// such internal use; where a text has one itself, it is escaped like any other.
inline constexpr std::string_view literal_mark = "\xEF\xB7\x90";

/// GGUF does not record that Phi-3's added tokens swallow the whitespace after them; only its name tells.
inline bool is_named_phi3(const Metadata& metadata) {
  std::string name = metadata.find<std::string>("general.name").value_or("");
  std::ranges::transform(name, name.begin(), [](unsigned char c) { return static_cast<char>(std::tolower(c)); });
  return name.find("phi-3") != std::string::npos || name.find("phi3") != std::string::npos;
}

inline bool phi3_strips_after(std::string_view added) {
  return added != "<unk>" && added != "<s>" && added != "<|endoftext|>";
}

/// The tokens that are cut out of a text before any merging.
class SpecialTokens {
 public:
  SpecialTokens(const Metadata& metadata, const Vocabulary& vocabulary) : vocabulary_(&vocabulary) {
    for (Token token = 0; vocabulary.contains(token); ++token) {
      const std::string& text = vocabulary.text(token);
      if (text.empty() || (!vocabulary.is_control(token) && vocabulary.type(token) != TokenType::user_defined)) {
        continue;
      }
      by_text_.emplace(text, token);
      lengths_[static_cast<uint8_t>(text[0])].insert(text.size());
      if (vocabulary.is_control(token)) control_.insert(text);
    }
    const auto ids = [&](std::string_view key) {
      const auto list = metadata.find<std::vector<Token>>(key).value_or(std::vector<Token>{});
      return std::set<Token>(list.begin(), list.end());
    };
    strips_left_ = ids("tokenizer.tfx.strip_left");
    strips_right_ = ids("tokenizer.tfx.strip_right");

    if (!is_named_phi3(metadata)) return;
    for (const auto& [text, token] : by_text_) {
      if (phi3_strips_after(text)) strips_right_.insert(token);
    }
  }

  /// Calls `plain(text, at_start)` for each stretch between special tokens, and appends those to `out`.
  template <class Plain>
  void partition(std::string_view text, bool control, bool escaped, std::vector<Token>& out, const Plain& plain) const {
    std::string stretch;
    bool at_start = true;
    while (!text.empty()) {
      const bool literal = escaped && text.size() > literal_mark.size() && text.starts_with(literal_mark);
      if (literal) text.remove_prefix(literal_mark.size());
      const Token token = longest_at(text, control && !literal);
      if (token == Merger::no_token) {
        stretch += text[0];
        text.remove_prefix(1);
        continue;
      }
      if (const std::string_view before = strips_left_.contains(token) ? strip_right(stretch) : stretch;
          !before.empty()) {
        plain(before, at_start);
      }
      out.push_back(token);
      stretch.clear();
      at_start = false;
      text.remove_prefix(vocabulary_->text(token).size());
      if (strips_right_.contains(token)) text = strip_left(text);
    }
    if (!stretch.empty()) plain(stretch, at_start);
  }

  /// Marks every control token in `text`, and an ending that the next text could complete to one.
  std::string escape(std::string_view text) const {
    std::string escaped;
    for (; !text.empty(); text.remove_prefix(1)) {
      if (text.starts_with(literal_mark) || begins_control(text)) escaped += literal_mark;
      escaped += text[0];
    }
    return escaped;
  }

 private:
  Token longest_at(std::string_view text, bool control) const {
    for (const size_t length : lengths_[static_cast<uint8_t>(text[0])]) {
      const auto found = length <= text.size() ? by_text_.find(text.substr(0, length)) : by_text_.end();
      if (found != by_text_.end() && (control || !vocabulary_->is_control(found->second))) return found->second;
    }
    return Merger::no_token;
  }

  bool begins_control(std::string_view text) const {
    if (lengths_[static_cast<uint8_t>(text[0])].empty()) return false;
    const Token token = longest_at(text, true);
    const auto longer = control_.lower_bound(text);
    return (token != Merger::no_token && vocabulary_->is_control(token)) ||
           (longer != control_.end() && longer->starts_with(text));
  }

  const Vocabulary* vocabulary_;
  std::unordered_map<std::string_view, Token> by_text_;
  std::array<std::set<size_t, std::greater<>>, 256> lengths_;  // by first byte
  std::set<std::string_view> control_;
  std::set<Token> strips_left_, strips_right_;
};

}  // namespace tfx::detail
