#pragma once

#include "tfx/text/tokenizer/unicode_forms.hpp"
#include "tfx/text/tokenizer/vocabulary.hpp"

namespace tfx::detail {

/// BERT's WordPiece encoder, for files whose `tokenizer.ggml.model` is "bert". As in llama.cpp, the pieces that start a
/// word have `space_sign` in front, and those that go on with one have no mark.
class WordPiece {
 public:
  WordPiece(const Metadata& metadata, const Vocabulary& vocabulary)
      : vocabulary_(&vocabulary),
        unknown_(vocabulary.named_by(metadata, "tokenizer.ggml.unknown_token_id").value_or(vocabulary.find("[UNK]"))),
        longest_word_(metadata.find<size_t>("tokenizer.tfx.longest_word").value_or(100)),
        longest_piece_(vocabulary.longest_text()) {
    if (unknown_ == Merger::no_token)
      throw Error(ErrorCode::bad_model, "the WordPiece vocabulary has no unknown token");
  }

  static bool adds_bos() { return true; }
  static bool hides_first_space() { return true; }
  static std::string as_read(std::string text) { return text; }

  /// Older files do not say whether the model is cased, but only a cased vocabulary has capitals.
  NormalizerSteps usual_steps(const Metadata& metadata) const {
    const bool has_capitals = vocabulary_->find_plain(fmt::format("{}A", space_sign)) != Merger::no_token;
    const bool lowers = metadata.find<bool>("tokenizer.ggml.normalizer.lowercase").value_or(!has_capitals);
    NormalizerSteps steps;
    steps.add_bert({.strips_accents = metadata.find<bool>("tokenizer.ggml.normalizer.strip_accents").value_or(lowers),
                    .lowers = lowers});
    return steps;
  }

  /// Words lie between whitespace, and each punctuation mark is one.
  void encode(std::string_view text, Preceded /*preceded*/, std::vector<Token>& out) const {
    std::string word(space_sign);
    size_t characters = 0;
    const auto end_word = [&] {
      const size_t before = out.size();
      if (characters > 0 && (characters > longest_word_ || !cut(word, out))) {
        out.resize(before);
        out.push_back(unknown_);
      }
      word.resize(space_sign.size());
      characters = 0;
    };
    for (Utf8Char next; !text.empty(); text.remove_prefix(next.length)) {
      next = first_char(text);
      const bool is_blank = is_white_space(next.code), stands_alone = is_punctuation(next.code);
      if (is_blank || stands_alone) end_word();
      if (is_blank) continue;
      word += text.substr(0, next.length);
      ++characters;
      if (stands_alone) end_word();
    }
    end_word();
  }

  void append_piece(Token token, std::string& out) const { vocabulary_->append_with_spaces(token, out); }

 private:
  static bool is_punctuation(char32_t code) {
    if (code < 0x80)
      return std::string_view(R"(!"#$%&'()*+,-./:;<=>?@[\]^_`{|}~)").find(static_cast<char>(code)) !=
             std::string_view::npos;
    return category_of(code) >= UTF8PROC_CATEGORY_PC && category_of(code) <= UTF8PROC_CATEGORY_PO;
  }

  /// Takes the longest piece that fits, again and again. Returns whether that reached the end of the word.
  bool cut(std::string_view word, std::vector<Token>& out) const {
    for (bool first = true; !word.empty(); first = false) {
      // A word's own sign must not read as the start of another word.
      const size_t longest = !first && word.starts_with(space_sign) ? space_sign.size() : longest_piece_;
      const size_t shortest = first ? space_sign.size() + 1 : 1;
      Token token = Merger::no_token;
      for (size_t length = std::min(word.size(), longest); length >= shortest && token == Merger::no_token; --length) {
        token = vocabulary_->find_plain(word.substr(0, length));
      }
      if (token == Merger::no_token) return false;
      out.push_back(token);
      word.remove_prefix(vocabulary_->text(token).size());
    }
    return true;
  }

  const Vocabulary* vocabulary_;
  Token unknown_;
  size_t longest_word_;   // in characters
  size_t longest_piece_;  // in bytes
};

}  // namespace tfx::detail
