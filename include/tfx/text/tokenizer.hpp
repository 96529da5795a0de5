#pragma once

#include <memory>
#include <span>

#include "tfx/io/metadata.hpp"
#include "tfx/text/utf8.hpp"

namespace tfx {
class Tokenizer;

namespace detail {
struct TokenIndex;
struct TokenizerAccess;
/// The index is made when it is first needed.
const TokenIndex& token_index(const Tokenizer& tokenizer);
}  // namespace detail

/// The way in which `Tokenizer::encode` treats spellings such as `<|im_end|>`.
enum class ControlTokens : uint8_t {
  as_text,         ///< They are ordinary text.
  parse,           ///< They become their tokens.
  parse_unescaped  ///< They become their tokens, except in the parts that came through `Tokenizer::escape`.
};

/// The settings of `Tokenizer::encode`.
struct EncodeOptions {
  /// Begins with one BOS or [CLS], if the model expects it and the text does not supply it.
  bool add_bos = false;
  ControlTokens control = ControlTokens::as_text;
  /// Ends with an EOS or [SEP], if the model expects it, as most embedding models do.
  bool add_eos = false;
};

/// Two texts as one input, such as a query and a document for a reranker.
struct TextPair {
  std::vector<Token> tokens;
  std::vector<Token> types;  ///< For each token, the id by which BERT tells the two texts apart.
};

/// A model's tokenizer: BPE over characters or bytes, WordPiece or Unigram, as its keys say. It is immutable, and cheap
/// to copy.
class Tokenizer {
 public:
  explicit Tokenizer(const Metadata& metadata);

  /// The number of tokens.
  size_t size() const;

  /// Any bytes are accepted.
  std::vector<Token> encode(std::string_view text, const EncodeOptions& options = {}) const;
  /// Joins two texts that were encoded without BOS and EOS, with the tokens that the model expects around them.
  TextPair pair(std::span<const Token> first, std::span<const Token> second) const;
  /// The inverse of `encode`, but for what normalising has changed. Control tokens are spelt out.
  std::string decode(std::span<const Token> tokens) const;
  /// Makes untrusted text safe to join into a prompt that is encoded with `ControlTokens::parse_unescaped`.
  std::string escape(std::string_view text) const;

  /// A token's bytes, which may be part of a character.
  std::string_view piece(Token token) const;
  /// The token that starts a text, if there is one.
  std::optional<Token> bos() const;
  /// The token that ends a text, if there is one.
  std::optional<Token> eos() const;
  /// Whether it is a marker, such as `<|im_end|>`, and no text.
  bool is_control(Token token) const;
  /// Whether the token ends a turn or the text.
  bool is_end(Token token) const;
  /// Whether `encode` puts a space in front of the text, which decoding from the start takes off again.
  bool hides_first_space() const;

 private:
  friend const detail::TokenIndex& detail::token_index(const Tokenizer&);
  friend struct detail::TokenizerAccess;

  struct Impl;
  void check(Token token) const;

  std::shared_ptr<const Impl> impl_;
};

/// A decoder that turns tokens into text as they arrive. It emits only whole UTF-8 characters, and nothing for control
/// tokens.
class TextStream {
 public:
  /// With `at_start`, the tokens begin a text, and do not continue one.
  explicit TextStream(Tokenizer tokenizer, bool at_start = false)
      : tokenizer_(std::move(tokenizer)), hide_space_(at_start && tokenizer_.hides_first_space()) {
    constexpr size_t long_piece = 512;
    pending_.reserve(long_piece);
    ready_.reserve(long_piece);
  }

  /// Returns the text that this token completes, which is valid until the next call.
  std::string_view push(Token token) {
    if (token >= 0 && std::cmp_greater_equal(token, tokenizer_.size())) return {};  // Models pad their embeddings.
    if (tokenizer_.is_control(token)) return {};
    const std::string_view piece = tokenizer_.piece(token);
    pending_ += piece.substr(std::exchange(hide_space_, false) && piece.starts_with(' ') ? 1 : 0);
    return take(true);
  }

  /// Ends the stream. It returns U+FFFD if it stopped inside a character, and otherwise nothing.
  std::string_view flush() { return take(false); }

 private:
  std::string_view take(bool more_to_come) {
    ready_.clear();
    pending_.erase(0, detail::append_repaired(ready_, pending_, more_to_come));
    return ready_;
  }

  Tokenizer tokenizer_;
  bool hide_space_;
  std::string pending_, ready_;
};

}  // namespace tfx

#ifndef TFX_COMPILED
#include "tfx/text/tokenizer-inl.hpp"
#endif
