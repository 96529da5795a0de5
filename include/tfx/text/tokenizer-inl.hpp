#pragma once

#include "tfx/text/tokenizer/tokenizer_impl.hpp"

namespace tfx {

TFX_INLINE Tokenizer::Tokenizer(const Metadata& metadata) try {
  if (!metadata.contains("tokenizer.ggml.tokens")) {
    const auto reason = metadata.find<std::string>(detail::unsupported_tokenizer_key);
    if (reason) throw Error(ErrorCode::unsupported, "{}", *reason);
    throw Error(ErrorCode::bad_model, "the model has no tokenizer");
  }
  impl_ = std::make_shared<Impl>(metadata);
  if (size() == 0) throw Error(ErrorCode::bad_model, "the key 'tokenizer.ggml.tokens' is empty");
}
TFX_CATCH_OUT_OF_MEMORY

TFX_INLINE std::vector<Token> Tokenizer::encode(std::string_view text, const EncodeOptions& options) const try {
  return impl_->encode(text, options, impl_->specials.markers());
}
TFX_CATCH_OUT_OF_MEMORY

TFX_INLINE TextPair Tokenizer::pair(std::span<const Token> first, std::span<const Token> second) const try {
  return impl_->text_template.pair(first, second);
}
TFX_CATCH_OUT_OF_MEMORY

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
}
TFX_CATCH_OUT_OF_MEMORY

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

TFX_INLINE const detail::TokenIndex& detail::token_index(const Tokenizer& tokenizer) {
  const Tokenizer::Impl& impl = *tokenizer.impl_;
  const std::scoped_lock lock(impl.index_mutex);
  if (impl.index) return *impl.index;
  PieceTrie::Pieces pieces;
  std::vector<Token> ends, controls;
  for (Token token = 0; impl.vocabulary.contains(token); ++token) {
    if (tokenizer.is_end(token) || tokenizer.is_control(token)) {
      (tokenizer.is_end(token) ? ends : controls).push_back(token);
    } else {
      pieces.emplace_back(tokenizer.piece(token), token);
    }
  }
  TokenIndex& index = impl.index.emplace(std::move(pieces), tokenizer.size());
  index.ends = std::move(ends);
  index.controls = std::move(controls);
  return index;
}

TFX_INLINE size_t Tokenizer::size() const { return impl_->vocabulary.size(); }
TFX_INLINE std::string Tokenizer::escape(std::string_view text) const try {
  return impl_->escape(text, impl_->specials.markers(), detail::Scope::token);
}
TFX_CATCH_OUT_OF_MEMORY

TFX_INLINE std::optional<Token> Tokenizer::bos() const { return impl_->bos; }
TFX_INLINE std::optional<Token> Tokenizer::eos() const { return impl_->eos; }
TFX_INLINE bool Tokenizer::is_end(Token token) const { return impl_->ends.contains(token); }
TFX_INLINE bool Tokenizer::hides_first_space() const { return impl_->hides_first_space; }

}  // namespace tfx
