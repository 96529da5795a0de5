#pragma once

#include <array>
#include <bitset>
#include <charconv>

#include "tfx/text/tokenizer/vocabulary.hpp"
#include "tfx/text/utf8.hpp"

namespace tfx::detail {

/// The SentencePiece BPE encoder with byte fallback, for files whose `tokenizer.ggml.model` is "llama" or "gemma4".
class SentencePiece {
 public:
  SentencePiece(const Metadata& metadata, const Vocabulary& vocabulary)
      : vocabulary_(&vocabulary),
        scores_(load_scores(metadata, vocabulary)),
        space_prefix_(metadata.find<bool>("tokenizer.ggml.add_space_prefix").value_or(!has_merges(metadata))),
        metaspace_(metadata.find<std::string>("tokenizer.tfx.metaspace").value_or("")),
        unknown_(vocabulary.named_by(metadata, "tokenizer.ggml.unknown_token_id").value_or(0)) {
    vocabulary.require_one_each("tokenizer.ggml.scores", scores_.size());
    for (size_t byte = 0; byte < 256; ++byte) byte_tokens_[byte] = vocabulary.find(fmt::format("<0x{:02X}>", byte));
    if (metadata.find<bool>("tokenizer.tfx.split_at_spaces") == true) return;
    for (Token token = 0; vocabulary.contains(token); ++token) {
      const std::string& text = vocabulary.text(token);
      for (size_t at = 0; (at = text.find(space_sign, at + 1)) != std::string::npos;) {
        joins_space_.set(static_cast<uint8_t>(text[at - 1]));
      }
    }
  }

  static bool adds_bos() { return true; }
  static NormalizerSteps usual_steps(const Metadata& /*metadata*/) { return {}; }
  bool hides_first_space() const { return space_prefix_; }

  /// Returns `text` with spaces for the signs that `encode` cannot tell from them.
  static std::string as_read(const std::string& text) { return replace_all(text, space_sign, " "); }

  void encode(std::string_view text, Preceded preceded, std::vector<Token>& out) const {
    std::string marked = replace_all(text, " ", space_sign);
    // Hugging Face's Metaspace step does not double a space, and may prefix the start of the text only.
    const Preceded last_prefixed = metaspace_ == "first" ? Preceded::by_nothing : Preceded::by_token;
    if (space_prefix_ && preceded <= last_prefixed && (metaspace_.empty() || !marked.starts_with(space_sign))) {
      marked.insert(0, space_sign);
    }
    // Where no token spans a space, the text falls into parts that merge on their own, and in the CPU's cache.
    Merger merger;
    size_t begin = 0;
    for (size_t at = 0; (at = marked.find(space_sign, at + 1)) != std::string::npos;) {
      if (joins_space_[static_cast<uint8_t>(marked[at - 1])]) continue;
      merge(std::string_view(marked).substr(begin, at - begin), merger, out);
      begin = at;
    }
    merge(std::string_view(marked).substr(begin), merger, out);
  }

  void append_piece(Token token, std::string& out) const {
    const std::string& text = vocabulary_->text(token);
    if (vocabulary_->type(token) == TokenType::byte && text.size() == 6) {  // <0xNN>
      uint8_t byte = 0;
      std::from_chars(&text[3], &text[5], byte, 16);
      out += static_cast<char>(byte);
    } else {
      vocabulary_->append_with_spaces(token, out);
    }
  }

 private:
  static bool has_merges(const Metadata& metadata) {
    return metadata.find<std::string>("tokenizer.ggml.model") == "gemma4";
  }

  /// Gemma 4 lists merges, whose ranks stand in for scores. A token that no merge makes is never merged into.
  static std::vector<float> load_scores(const Metadata& metadata, const Vocabulary& vocabulary) {
    if (!has_merges(metadata)) {
      return metadata.find<std::vector<float>>("tokenizer.ggml.scores").value_or(std::vector<float>(vocabulary.size()));
    }
    std::vector<float> scores(vocabulary.size(), -HUGE_VALF);
    float score = 0;
    for (std::string& pair : metadata.get<std::vector<std::string>>("tokenizer.ggml.merges")) {
      std::erase(pair, ' ');
      const Token token = vocabulary.find(pair);
      if (token == Merger::no_token) continue;
      float& best = scores[static_cast<size_t>(token)];
      best = std::max(best, --score);
    }
    return scores;
  }

  void merge(std::string_view text, Merger& merger, std::vector<Token>& out) const {
    const auto bytes = [&](size_t begin, size_t end) { return text.substr(begin, end - begin); };
    for (size_t begin = 0, end = 0; begin < text.size(); begin = end) {
      end += first_char(text.substr(begin)).length;
      merger.add({begin, end, vocabulary_->find_plain(bytes(begin, end))});
    }
    merger.run(
        [&](const Merger::Symbol& left, const Merger::Symbol& right) -> std::optional<Merger::Merge> {
          const Token token = vocabulary_->find_plain(bytes(left.begin, right.end));
          if (token == Merger::no_token || std::isinf(scores_[static_cast<size_t>(token)])) return std::nullopt;
          return Merger::Merge{-scores_[static_cast<size_t>(token)], token};
        },
        [&](const Merger::Symbol& symbol) {
          if (symbol.token != Merger::no_token) return out.push_back(symbol.token);
          for (const char byte : bytes(symbol.begin, symbol.end)) {
            const Token token = byte_tokens_[static_cast<uint8_t>(byte)];
            out.push_back(token == Merger::no_token ? unknown_ : token);
            if (token == Merger::no_token) break;
          }
        });
  }

  const Vocabulary* vocabulary_;
  std::vector<float> scores_;
  bool space_prefix_;
  std::string metaspace_;
  Token unknown_;
  std::array<Token, 256> byte_tokens_{};
  std::bitset<256> joins_space_;  // the bytes that some token has before a space
};

}  // namespace tfx::detail
