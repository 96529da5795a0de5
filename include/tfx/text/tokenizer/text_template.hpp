#pragma once

#include "tfx/text/tokenizer.hpp"
#include "tfx/text/tokenizer/vocabulary.hpp"

namespace tfx::detail {

/// The tokens that a model expects around one text, and around a pair of texts.
class TextTemplate {
 public:
  /// `start` and `end` are what the keys of GGUF call for. They count unless the file lists the tokens itself.
  TextTemplate(const Metadata& metadata, const Vocabulary& vocabulary, std::vector<Token> start, std::vector<Token> end)
      : start_(listed(metadata, "tokenizer.tfx.start_tokens", "tokenizer.ggml.add_bos_token", std::move(start))),
        end_(listed(metadata, "tokenizer.tfx.closing_tokens", "tokenizer.ggml.add_eos_token", std::move(end))),
        pair_(load_pair(metadata, vocabulary)) {
    const auto is_token = [&](Token token) { return vocabulary.contains(token); };
    const auto is_entry = [&](Token entry) { return is_token(entry) || entry == first_text || entry == second_text; };
    if (!std::ranges::all_of(start_, is_token) || !std::ranges::all_of(end_, is_token) ||
        !std::ranges::all_of(pair_.tokens, is_entry) || pair_.types.size() != pair_.tokens.size()) {
      throw Error(ErrorCode::bad_model, "the tokenizer's template has a token that the vocabulary lacks, or no type");
    }
  }

  void add_start(std::vector<Token>& tokens) const {
    if (start_.empty() || (!tokens.empty() && tokens[0] == start_[0])) return;
    tokens.insert(tokens.begin(), start_.begin(), start_.end());
  }
  void add_end(std::vector<Token>& tokens) const { tokens.insert(tokens.end(), end_.begin(), end_.end()); }

  TextPair pair(std::span<const Token> first, std::span<const Token> second) const {
    TextPair joined;
    for (size_t i = 0; i < pair_.tokens.size(); ++i) {
      const Token& entry = pair_.tokens[i];
      const auto part = entry == first_text ? first : entry == second_text ? second : std::span(&entry, 1);
      joined.tokens.insert(joined.tokens.end(), part.begin(), part.end());
      joined.types.resize(joined.tokens.size(), pair_.types[i]);
    }
    return joined;
  }

 private:
  static std::vector<Token> listed(const Metadata& metadata, std::string_view key, std::string_view flag,
                                   std::vector<Token> otherwise) {
    auto tokens = metadata.find<std::vector<Token>>(key);
    return tokens && metadata.find<bool>(flag) != false ? *std::move(tokens) : std::move(otherwise);
  }

  /// GGUF has no key for it. BERT's is [CLS] A [SEP] B [SEP], and RoBERTa's is <s> A </s> </s> B </s>, of one type.
  TextPair load_pair(const Metadata& metadata, const Vocabulary& vocabulary) const {
    if (auto tokens = metadata.find<std::vector<Token>>("tokenizer.tfx.pair_template")) {
      return {*std::move(tokens), metadata.get<std::vector<Token>>("tokenizer.tfx.pair_types")};
    }
    const bool is_roberta = start_ == std::vector{vocabulary.find("<s>")};
    TextPair usual{start_, {}};
    usual.tokens.push_back(first_text);
    add_end(usual.tokens);
    usual.types.resize(usual.tokens.size(), 0);
    if (is_roberta) add_end(usual.tokens);
    usual.tokens.push_back(second_text);
    add_end(usual.tokens);
    usual.types.resize(usual.tokens.size(), is_roberta ? 0 : 1);
    return usual;
  }

  std::vector<Token> start_, end_;
  TextPair pair_;  // It has `first_text` and `second_text` among its tokens.
};

}  // namespace tfx::detail
