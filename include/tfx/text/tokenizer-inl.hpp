#pragma once

#include <mutex>

#include "tfx/text/byte_bpe.hpp"
#include "tfx/text/piece_trie.hpp"
#include "tfx/text/sentencepiece.hpp"
#include "tfx/text/special_tokens.hpp"
#include "tfx/text/tokenizer.hpp"

namespace tfx {
namespace detail {

using TokenizerModel = std::variant<SentencePiece, ByteBpe>;

inline TokenizerModel load_tokenizer_model(const Metadata& metadata, const Vocabulary& vocabulary) {
  const auto kind = metadata.get<std::string>("tokenizer.ggml.model");
  if (kind == "llama") return SentencePiece(metadata, vocabulary);
  if (kind == "gpt2") return ByteBpe(metadata, vocabulary);
  throw Error(ErrorCode::unsupported, "the tokenizer '{}' in the key 'tokenizer.ggml.model' is not supported", kind);
}

/// The tokens that the keys name, and the usual spellings, because a file's one EOS is often not the one that ends a
/// turn.
inline std::set<Token> load_end_tokens(const Metadata& metadata, const Vocabulary& vocabulary) {
  const auto listed = metadata.find<std::vector<Token>>("tokenizer.tfx.end_token_ids").value_or(std::vector<Token>{});
  std::set<Token> ends(listed.begin(), listed.end());
  for (const char* role : {"eos", "eot", "eom"}) {
    if (const auto token = vocabulary.named_by(metadata, fmt::format("tokenizer.ggml.{}_token_id", role))) {
      ends.insert(*token);
    }
  }
  for (const char* spelling : {"</s>", "<eos>", "<end_of_turn>", "<|end|>", "<|im_end|>", "<|endoftext|>",
                               "<|end_of_text|>", "<|eot_id|>", "<|eom_id|>", "<｜end▁of▁sentence｜>"}) {
    const Token token = vocabulary.find(spelling);
    // Qwen has </s> as ordinary text, but no vocabulary has the forms with bars as that.
    if (token != Merger::no_token && (vocabulary.type(token) != TokenType::normal || spelling[1] == '|')) {
      ends.insert(token);
    }
  }
  return ends;
}

}  // namespace detail

struct Tokenizer::Impl {
  explicit Impl(const Metadata& metadata)
      : vocabulary(metadata),
        model(detail::load_tokenizer_model(metadata, vocabulary)),
        specials(metadata, vocabulary),
        ends(detail::load_end_tokens(metadata, vocabulary)),
        bos(role(metadata, "tokenizer.ggml.bos_token_id", "<s>")),
        eos(role(metadata, "tokenizer.ggml.eos_token_id", "</s>")),
        adds_eos(metadata.find<bool>("tokenizer.ggml.add_eos_token") == true) {
    std::visit(
        [&](const auto& kind) {
          adds_bos = metadata.find<bool>("tokenizer.ggml.add_bos_token").value_or(kind.adds_bos());
          hides_first_space = kind.hides_first_space();
          for (Token token = 0; vocabulary.contains(token); ++token) {
            if (vocabulary.type(token) != detail::TokenType::unused) kind.append_piece(token, pieces);
            piece_starts.push_back(pieces.size());
          }
        },
        model);
  }

  std::optional<Token> role(const Metadata& metadata, std::string_view key, std::string_view usual) const {
    if (metadata.contains(key)) return vocabulary.named_by(metadata, key);
    const Token token = vocabulary.find(usual);
    return token != detail::Merger::no_token && vocabulary.is_control(token) ? std::optional(token) : std::nullopt;
  }

  detail::Vocabulary vocabulary;
  detail::TokenizerModel model;
  detail::SpecialTokens specials;
  std::set<Token> ends;
  std::optional<Token> bos, eos;
  bool adds_eos, adds_bos = false, hides_first_space = false;
  std::string pieces;
  std::vector<size_t> piece_starts{0};
  mutable std::mutex trie_mutex;
  mutable std::optional<detail::PieceTrie> trie;
};

TFX_INLINE Tokenizer::Tokenizer(const Metadata& metadata) try {
  if (!metadata.contains("tokenizer.ggml.tokens")) throw Error(ErrorCode::bad_model, "the model has no tokenizer");
  impl_ = std::make_shared<Impl>(metadata);
  if (size() == 0) throw Error(ErrorCode::bad_model, "the key 'tokenizer.ggml.tokens' is empty");
} catch (const std::bad_alloc&) {
  detail::throw_out_of_memory();
}

TFX_INLINE std::vector<Token> Tokenizer::encode(std::string_view text, const EncodeOptions& options) const try {
  std::vector<Token> tokens;
  impl_->specials.partition(text, options.control != ControlTokens::as_text,
                            options.control == ControlTokens::parse_unescaped, tokens,
                            [&](std::string_view plain, bool at_start) {
                              std::visit([&](const auto& kind) { kind.encode(plain, at_start, tokens); }, impl_->model);
                            });
  const std::optional<Token> first = bos();
  if (options.add_bos && impl_->adds_bos && first && (tokens.empty() || tokens[0] != first)) {
    tokens.insert(tokens.begin(), *first);
  }
  if (options.add_eos && impl_->adds_eos && eos()) tokens.push_back(*eos());
  return tokens;
} catch (const std::bad_alloc&) {
  detail::throw_out_of_memory();
}

TFX_INLINE std::string Tokenizer::decode(std::span<const Token> tokens) const try {
  std::string text;
  bool at_start = true;
  for (const Token token : tokens) {
    const std::string_view bytes = piece(token);
    const bool special = is_control(token) || impl_->vocabulary.type(token) == detail::TokenType::user_defined;
    text += bytes.substr(at_start && !special && hides_first_space() && bytes.starts_with(' ') ? 1 : 0);
    at_start = special;
  }
  return text;
} catch (const std::bad_alloc&) {
  detail::throw_out_of_memory();
}

TFX_INLINE std::string_view Tokenizer::piece(Token token) const {
  check(token);
  const size_t* start = &impl_->piece_starts[static_cast<size_t>(token)];
  return std::string_view(impl_->pieces).substr(start[0], start[1] - start[0]);
}

TFX_INLINE bool Tokenizer::is_control(Token token) const {
  check(token);
  return impl_->vocabulary.is_control(token);
}

TFX_INLINE void Tokenizer::check(Token token) const {
  if (!impl_->vocabulary.contains(token)) {
    throw Error(ErrorCode::invalid_argument, "the token {} is out of range: the vocabulary has {}", token, size());
  }
}

TFX_INLINE const detail::PieceTrie& Tokenizer::trie() const {
  const std::scoped_lock lock(impl_->trie_mutex);
  if (impl_->trie) return *impl_->trie;
  detail::PieceTrie::Pieces pieces;
  std::vector<Token> ends;
  for (Token token = 0; impl_->vocabulary.contains(token); ++token) {
    if (is_end(token)) {
      ends.push_back(token);
    } else if (!is_control(token)) {
      pieces.emplace_back(piece(token), token);
    }
  }
  return impl_->trie.emplace(std::move(pieces), std::move(ends));
}

TFX_INLINE size_t Tokenizer::size() const { return impl_->vocabulary.size(); }
TFX_INLINE std::string Tokenizer::escape(std::string_view text) const try {
  return impl_->specials.escape(text);
} catch (const std::bad_alloc&) {
  detail::throw_out_of_memory();
}
TFX_INLINE std::optional<Token> Tokenizer::bos() const { return impl_->bos; }
TFX_INLINE std::optional<Token> Tokenizer::eos() const { return impl_->eos; }
TFX_INLINE bool Tokenizer::is_end(Token token) const { return impl_->ends.contains(token); }
TFX_INLINE bool Tokenizer::hides_first_space() const { return impl_->hides_first_space; }

}  // namespace tfx
