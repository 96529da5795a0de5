#pragma once

#include "tfx/io/byte_letters.hpp"
#include "tfx/text/tokenizer/split_rules.hpp"
#include "tfx/text/tokenizer/splitter.hpp"
#include "tfx/text/tokenizer/vocabulary.hpp"

namespace tfx::detail {

/// The byte-level BPE encoder, for files whose `tokenizer.ggml.model` is "gpt2".
class ByteBpe {
 public:
  ByteBpe(const Metadata& metadata, const Vocabulary& vocabulary)
      : vocabulary_(&vocabulary),
        rule_(load_split_rule(metadata)),
        splitter_(rule_.patterns),
        space_prefix_(metadata.contains("tokenizer.tfx.split_patterns") &&
                      metadata.find<bool>("tokenizer.ggml.add_space_prefix") == true) {
    if (const auto patterns = metadata.find<std::vector<std::string>>("tokenizer.tfx.letter_patterns")) {
      letter_splitter_.emplace(*patterns);
    }
    for (size_t byte = 0; byte < 256; ++byte) {
      byte_tokens_[byte] = vocabulary.find(spell_bytes(std::string(1, static_cast<char>(byte))));
    }
    const auto merges = metadata.get<std::vector<std::string>>("tokenizer.ggml.merges");
    merges_.reserve(merges.size());
    merge_index_ = HashIndex(merges.size());
    std::string text;
    for (size_t rank = 0; rank < merges.size(); ++rank) {
      const std::string_view pair = merges[rank];
      const size_t space = pair.find(' ', 1);
      if (space == std::string_view::npos) {
        throw Error(ErrorCode::bad_model, "entry {} of 'tokenizer.ggml.merges' is not a pair", rank);
      }
      const std::string_view left = pair.substr(0, space), right = pair.substr(space + 1);
      const Token joined = vocabulary.find_plain(text.assign(left).append(right));
      if (joined == Merger::no_token) continue;
      const uint64_t tokens = key(vocabulary.find(left), vocabulary.find(right));
      uint32_t& index = merge_index_.enter(tokens, [&](uint32_t i) { return merges_[i].first == tokens; });
      if (index != HashIndex::none) continue;
      index = static_cast<uint32_t>(merges_.size());
      merges_.emplace_back(tokens, Merger::Merge{static_cast<float>(rank), joined});
    }
  }

  bool adds_bos() const { return rule_.adds_bos; }
  NormalizerSteps usual_steps(const Metadata& /*metadata*/) const {
    return rule_.composes ? NormalizerSteps{{"NFC"}} : NormalizerSteps{};
  }
  static bool hides_first_space() { return false; }

  /// Returns `text` without the bytes that `encode` drops.
  std::string as_read(std::string text) const {
    std::erase_if(text, [&](uint8_t byte) { return byte_tokens_[byte] == Merger::no_token; });
    return text;
  }

  void encode(std::string_view text, Preceded preceded, std::vector<Token>& out) const {
    std::string spaced;
    if (space_prefix_ && preceded != Preceded::by_text && !text.starts_with(' ')) {
      text = spaced = fmt::format(" {}", text);
    }
    Merger merger;
    splitter_.split(text, [&](std::string_view word) {
      if (!letter_splitter_) return merge(word, merger, out);
      letter_splitter_->split(spell_bytes(word), [&](std::string_view letters) {
        const size_t bytes = letters.size() - static_cast<size_t>(std::ranges::count_if(letters, is_continuation));
        merge(word.substr(0, bytes), merger, out);
        word.remove_prefix(bytes);
      });
    });
  }

  /// Added tokens are stored as they read; the others in GPT-2's letters.
  void append_piece(Token token, std::string& out) const {
    std::string_view text = vocabulary_->text(token);
    const bool spelt = vocabulary_->type(token) != TokenType::user_defined && !vocabulary_->is_control(token);
    while (!text.empty()) {
      const Utf8Char letter = first_char(text);
      if (spelt && letter.code < letter_bytes.size() && letter_bytes[letter.code] >= 0) {
        out += static_cast<char>(letter_bytes[letter.code]);
      } else {
        out += text.substr(0, letter.length);
      }
      text.remove_prefix(letter.length);
    }
  }

 private:
  static uint64_t key(Token left, Token right) {
    return uint64_t{static_cast<uint32_t>(left)} << 32 | static_cast<uint32_t>(right);
  }

  void merge(std::string_view word, Merger& merger, std::vector<Token>& out) const {
    if (const Token whole = rule_.whole_words ? vocabulary_->find_plain(spell_bytes(word)) : Merger::no_token;
        whole != Merger::no_token) {
      return out.push_back(whole);
    }
    for (size_t i = 0; i < word.size(); ++i) {
      // Some vocabularies lack bytes that their training text never had. Their own tokenizers drop those too.
      if (const Token token = byte_tokens_[static_cast<uint8_t>(word[i])]; token != Merger::no_token) {
        merger.add({i, i + 1, token});
      }
    }
    merger.run(
        [&](const Merger::Symbol& left, const Merger::Symbol& right) {
          const uint64_t tokens = key(left.token, right.token);
          const uint32_t index = merge_index_.find(tokens, [&](uint32_t i) { return merges_[i].first == tokens; });
          return index == HashIndex::none ? std::nullopt : std::optional(merges_[index].second);
        },
        [&](const Merger::Symbol& symbol) { out.push_back(symbol.token); });
  }

  const Vocabulary* vocabulary_;
  SplitRule rule_;
  Splitter splitter_;
  std::optional<Splitter> letter_splitter_;  // cuts words again, once they are in GPT-2's letters
  bool space_prefix_;
  std::array<Token, 256> byte_tokens_{};
  std::vector<std::pair<uint64_t, Merger::Merge>> merges_;  // each with the `key` of its two tokens
  HashIndex merge_index_;
};

}  // namespace tfx::detail
