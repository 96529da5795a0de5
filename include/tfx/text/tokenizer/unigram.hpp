#pragma once

#include "tfx/text/tokenizer/unicode_forms.hpp"
#include "tfx/text/tokenizer/vocabulary.hpp"

namespace tfx::detail {

/// The Unigram encoder, for files whose `tokenizer.ggml.model` is "t5". It takes the pieces whose scores have the
/// highest sum.
class Unigram {
 public:
  Unigram(const Metadata& metadata, const Vocabulary& vocabulary)
      : vocabulary_(&vocabulary),
        scores_(metadata.get<std::vector<double>>("tokenizer.ggml.scores")),
        unknown_(vocabulary.named_by(metadata, "tokenizer.ggml.unknown_token_id").value_or(vocabulary.find("<unk>"))),
        longest_piece_(vocabulary.longest_text()),
        space_prefix_(metadata.find<bool>("tokenizer.ggml.add_space_prefix").value_or(true)),
        prefixes_first_only_(metadata.find<std::string>("tokenizer.tfx.metaspace") == "first"),
        drops_whitespace_(metadata.find<bool>("tokenizer.ggml.remove_extra_whitespaces").value_or(false)),
        splits_(metadata.find<bool>("tokenizer.tfx.split_at_spaces").value_or(true)) {
    vocabulary.require_one_each("tokenizer.ggml.scores", scores_.size());
    if (unknown_ == Merger::no_token) throw Error(ErrorCode::bad_model, "the Unigram vocabulary has no unknown token");
    for (Token token = 0; vocabulary.contains(token); ++token) {
      if (vocabulary.type(token) != TokenType::unused) unknown_score_ = std::min(unknown_score_, score(token));
    }
    unknown_score_ -= 10;  // This is SentencePiece's penalty.
  }

  static bool adds_bos() { return false; }
  bool hides_first_space() const { return space_prefix_; }
  static std::string as_read(const std::string& text) { return replace_all(text, space_sign, " "); }

  static NormalizerSteps usual_steps(const Metadata& metadata) {
    return metadata.contains(character_map_key) ? NormalizerSteps{{"Precompiled"}} : NormalizerSteps{};
  }

  void encode(std::string_view text, Preceded preceded, std::vector<Token>& out) const {
    if (!drops_whitespace_) return encode_stretch(text, preceded, out);
    const auto is_visible = [](char32_t code) { return !is_white_space(code); };
    for (std::string_view rest = text; !(rest = strip_left(rest, &is_white_space)).empty();) {
      const std::string_view after = strip_left(rest, is_visible);
      encode_stretch(rest.substr(0, rest.size() - after.size()),
                     rest.size() == text.size() ? preceded : Preceded::by_token, out);
      rest = after;
    }
  }

  void append_piece(Token token, std::string& out) const { vocabulary_->append_with_spaces(token, out); }

 private:
  /// The best way to reach one byte of a word, by its last piece.
  struct Path {
    double score = 0;
    size_t start = 0;
    Token token = Merger::no_token;
  };

  double score(Token token) const { return scores_[static_cast<size_t>(token)]; }

  void encode_stretch(std::string_view text, Preceded preceded, std::vector<Token>& out) const {
    std::string marked = replace_all(text, " ", space_sign);
    const Preceded last_prefixed = prefixes_first_only_ ? Preceded::by_nothing : Preceded::by_token;
    if (space_prefix_ && preceded <= last_prefixed && !marked.starts_with(space_sign)) marked.insert(0, space_sign);
    for (std::string_view rest = marked; !rest.empty();) {
      const std::string_view word = rest.substr(0, splits_ ? rest.find(space_sign, 1) : rest.size());
      encode_word(word, out);
      rest.remove_prefix(word.size());
    }
  }

  std::vector<Path> best_paths(std::string_view word) const {
    std::vector<Path> best(word.size() + 1);
    for (size_t start = 0, letter = 0; start < word.size(); start += letter) {
      letter = first_char(word.substr(start)).length;
      for (size_t end = start + letter; end <= word.size() && end - start <= std::max(letter, longest_piece_); ++end) {
        if (end > start + letter && end < word.size() && is_continuation(word[end])) continue;
        const Token token = vocabulary_->find_plain(word.substr(start, end - start));
        const bool known = token != Merger::no_token;
        if (!known && end > start + letter) continue;
        const Path path{best[start].score + (known ? score(token) : unknown_score_), start, known ? token : unknown_};
        if (best[end].token == Merger::no_token || path.score > best[end].score) best[end] = path;
      }
    }
    return best;
  }

  /// A run of unknown characters becomes one token.
  void encode_word(std::string_view word, std::vector<Token>& out) const {
    const std::vector<Path> best = best_paths(word);
    const auto first = std::ssize(out);
    for (size_t end = word.size(); end > 0; end = best[end].start) {
      if (best[end].token != unknown_ || std::ssize(out) == first || out.back() != unknown_)
        out.push_back(best[end].token);
    }
    std::reverse(out.begin() + first, out.end());
  }

  const Vocabulary* vocabulary_;
  std::vector<double> scores_;
  Token unknown_;
  double unknown_score_ = 0;
  size_t longest_piece_;  // in bytes
  bool space_prefix_, prefixes_first_only_, drops_whitespace_, splits_;
};

}  // namespace tfx::detail
