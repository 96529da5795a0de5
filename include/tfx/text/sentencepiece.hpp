#pragma once

#include <array>
#include <charconv>

#include "tfx/text/utf8.hpp"
#include "tfx/text/vocabulary.hpp"

namespace tfx::detail {

/// SentencePiece BPE with byte fallback: `tokenizer.ggml.model` = "llama".
class SentencePiece {
 public:
  SentencePiece(const Metadata& metadata, const Vocabulary& vocabulary)
      : vocabulary_(&vocabulary),
        scores_(
            metadata.find<std::vector<float>>("tokenizer.ggml.scores").value_or(std::vector<float>(vocabulary.size()))),
        space_prefix_(metadata.find<bool>("tokenizer.ggml.add_space_prefix").value_or(true)),
        metaspace_(metadata.find<std::string>("tokenizer.tfx.metaspace").value_or("")),
        unknown_(vocabulary.named_by(metadata, "tokenizer.ggml.unknown_token_id").value_or(0)) {
    vocabulary.require_one_each("tokenizer.ggml.scores", scores_.size());
    for (size_t byte = 0; byte < 256; ++byte) byte_tokens_[byte] = vocabulary.find(fmt::format("<0x{:02X}>", byte));
  }

  static bool adds_bos() { return true; }
  bool hides_first_space() const { return space_prefix_; }

  /// `text` lies between special tokens; `at_start` if none precedes it.
  void encode(std::string_view text, bool at_start, std::vector<Token>& out) const {
    std::string marked = replace_all(text, " ", space);
    // Hugging Face's Metaspace step does not double a space, and may prefix the start of the text only.
    if (space_prefix_ && (metaspace_.empty() || (!marked.starts_with(space) && (at_start || metaspace_ != "first")))) {
      marked.insert(0, space);
    }
    const auto bytes = [&](size_t begin, size_t end) { return std::string_view(marked).substr(begin, end - begin); };

    Merger merger;
    for (size_t begin = 0, end = 0; begin < marked.size(); begin = end) {
      end += first_char(bytes(begin, marked.size())).length;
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

  void append_piece(Token token, std::string& out) const {
    const std::string& text = vocabulary_->text(token);
    if (vocabulary_->type(token) == TokenType::byte && text.size() == 6) {  // <0xNN>
      uint8_t byte = 0;
      std::from_chars(&text[3], &text[5], byte, 16);
      out += static_cast<char>(byte);
    } else {
      out += vocabulary_->is_control(token) ? text : replace_all(text, space, " ");
    }
  }

 private:
  static constexpr std::string_view space = "▁";

  const Vocabulary* vocabulary_;
  std::vector<float> scores_;
  bool space_prefix_;
  std::string metaspace_;
  Token unknown_;
  std::array<Token, 256> byte_tokens_{};
};

}  // namespace tfx::detail
