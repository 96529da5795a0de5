#pragma once

// A tokenizer's stages: special tokens are cut out, and the rest is normalised and encoded.

#include <mutex>

#include "tfx/text/tokenizer.hpp"
#include "tfx/text/tokenizer/byte_bpe.hpp"
#include "tfx/text/tokenizer/end_tokens.hpp"
#include "tfx/text/tokenizer/normalizer.hpp"
#include "tfx/text/tokenizer/sentencepiece.hpp"
#include "tfx/text/tokenizer/special_tokens.hpp"
#include "tfx/text/tokenizer/text_template.hpp"
#include "tfx/text/tokenizer/token_index.hpp"
#include "tfx/text/tokenizer/unigram.hpp"
#include "tfx/text/tokenizer/word_piece.hpp"

namespace tfx {
namespace detail {

using TokenizerModel = std::variant<SentencePiece, ByteBpe, WordPiece, Unigram>;

inline TokenizerModel load_tokenizer_model(const Metadata& metadata, const Vocabulary& vocabulary) {
  const auto kind = metadata.get<std::string>("tokenizer.ggml.model");
  if (kind == "bert") return WordPiece(metadata, vocabulary);
  for (const char* key : {"tokenizer.ggml.normalizer.lowercase", "tokenizer.ggml.normalizer.strip_accents"}) {
    if (metadata.find<bool>(key) == true) throw Error(ErrorCode::unsupported, "the key '{}' is not supported", key);
  }
  if (kind == "llama" || kind == "gemma4") return SentencePiece(metadata, vocabulary);
  if (kind == "gpt2") return ByteBpe(metadata, vocabulary);
  if (kind == "t5") return Unigram(metadata, vocabulary);
  throw Error(ErrorCode::unsupported, "the tokenizer '{}' in the key 'tokenizer.ggml.model' is not supported", kind);
}

/// The steps that the file lists, or else those that go with its kind of tokenizer.
inline Normalizer load_normalizer(const Metadata& metadata, const TokenizerModel& model) {
  NormalizerSteps steps = NormalizerSteps::read(metadata);
  if (!metadata.contains(NormalizerSteps::key)) {
    steps = std::visit([&](const auto& kind) { return kind.usual_steps(metadata); }, model);
    const bool composes =
        metadata.find<bool>("tokenizer.tfx.nfc")
            .value_or(metadata.find<bool>("tokenizer.ggml.normalizer.nfc").value_or(steps.has("NFC")));
    std::erase(steps.names, "NFC");
    if (composes) steps.names.insert(steps.names.begin(), "NFC");
  }
  if (metadata.find<bool>("sentence.lowercase") == true && !steps.has("Lowercase")) {
    steps.names.insert(steps.names.begin(), "Lowercase");
  }
  return {steps, metadata};
}

}  // namespace detail

struct Tokenizer::Impl {
  explicit Impl(const Metadata& metadata)
      : vocabulary(metadata),
        model(detail::load_tokenizer_model(metadata, vocabulary)),
        normalizer(detail::load_normalizer(metadata, model)),
        ends(detail::load_end_tokens(metadata, vocabulary)),
        found_late(tokens_found_late(metadata)),
        specials(metadata, vocabulary, ends,
                 [&](Token token) { return found_late.contains(token) ? "" : vocabulary.text(token); }),
        normalized_specials(
            metadata, vocabulary, ends,
            [&](Token token) { return found_late.contains(token) ? normalizer(vocabulary.text(token)) : ""; }),
        bos(role(metadata, "tokenizer.ggml.bos_token_id", "<s>")),
        eos(role(metadata, "tokenizer.ggml.eos_token_id", "</s>")),
        text_template(load_template(metadata)) {
    std::visit(
        [&](const auto& kind) {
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

  /// The added tokens that are looked for in normalised text. A model that chats has none, as any may mark a turn.
  std::set<Token> tokens_found_late(const Metadata& metadata) const {
    std::set<Token> tokens;
    for (const Token token :
         metadata.find<std::vector<Token>>("tokenizer.tfx.normalized").value_or(std::vector<Token>{})) {
      const bool is_added = vocabulary.contains(token) && vocabulary.type(token) == detail::TokenType::user_defined;
      if (is_added && !metadata.contains("tokenizer.chat_template")) tokens.insert(token);
    }
    return tokens;
  }

  detail::TextTemplate load_template(const Metadata& metadata) const {
    const auto list = [](bool wanted, std::optional<Token> token) {
      return wanted && token ? std::vector{*token} : std::vector<Token>{};
    };
    const bool by_default = std::visit([](const auto& kind) { return kind.adds_bos(); }, model);
    const bool adds_bos = metadata.find<bool>("tokenizer.ggml.add_bos_token").value_or(by_default);
    if (!std::holds_alternative<detail::WordPiece>(model)) {
      return {metadata, vocabulary, list(adds_bos, bos),
              list(metadata.find<bool>("tokenizer.ggml.add_eos_token") == true, eos)};
    }
    const std::optional<Token> start = role(metadata, "tokenizer.ggml.cls_token_id", "[CLS]");
    const std::optional<Token> separator =
        role(metadata, "tokenizer.ggml.seperator_token_id", "[SEP]");  // GGUF's spelling
    return {metadata, vocabulary, list(adds_bos, start ? start : bos), list(adds_bos, separator ? separator : eos)};
  }

  std::string escape(std::string_view text, const detail::Markers& markers, detail::Scope scope) const {
    // What only becomes a marker on its way to the merges, as with the Kelvin sign for K, must be seen as one.
    const std::string read = std::visit([&](const auto& kind) { return kind.as_read(normalizer(text)); }, model);
    return markers.escape(read != text && markers.count_in(read) > markers.count_in(text) ? read : text, scope);
  }

  std::vector<Token> encode(std::string_view text, const EncodeOptions& options, const detail::Markers& markers) const {
    using detail::Preceded;
    const bool escaped = options.control == ControlTokens::parse_unescaped;
    std::vector<Token> tokens;
    Preceded preceded = Preceded::by_nothing;
    const auto normalized = [&](std::string_view part) {
      if (part.empty()) return;
      for (const Token token : merged(part, std::exchange(preceded, Preceded::by_text))) {
        // SentencePiece can merge its way to an added token.
        if (escaped && vocabulary.type(token) == detail::TokenType::user_defined &&
            markers.contains(vocabulary.text(token))) {
          spell_out(vocabulary.text(token), tokens);
        } else {
          tokens.push_back(token);
        }
      }
    };
    const auto forged_marker = [&](std::string_view marker) {
      spell_out(marker, tokens);
      preceded = Preceded::by_text;
    };
    const auto special = [&](Token token) {
      tokens.push_back(token);
      preceded = Preceded::by_token;
    };
    const auto plain = [&](std::string_view part) {
      if (normalized_specials.empty()) return normalized(normalizer(part));
      normalized_specials.partition(normalizer(part), false, nullptr, {normalized, forged_marker, special});
    };
    specials.partition(text, options.control != ControlTokens::as_text, escaped ? &markers : nullptr,
                       {plain, forged_marker, special});
    if (options.add_bos) text_template.add_start(tokens);
    if (options.add_eos) text_template.add_end(tokens);
    return tokens;
  }

  std::vector<Token> merged(std::string_view text, detail::Preceded preceded = detail::Preceded::by_text) const {
    std::vector<Token> tokens;
    std::visit([&](const auto& kind) { kind.encode(text, preceded, tokens); }, model);
    return tokens;
  }

  /// A marker's text in other tokens than a template's would get: each character by itself. Where the inside of the
  /// marker has no merge anyway, a zero-width space makes the difference.
  void spell_out(std::string_view marker, std::vector<Token>& out) const {
    const auto append = [&](std::string_view text) { std::ranges::copy(merged(text), std::back_inserter(out)); };
    std::vector<std::string_view> characters;
    for (std::string_view rest = marker; !rest.empty(); rest.remove_prefix(characters.back().size())) {
      characters.push_back(rest.substr(0, detail::first_char(rest).length));
    }
    std::string inside;
    size_t unmerged = 0;
    for (size_t i = 1; i + 1 < characters.size(); ++i) {
      inside += characters[i];
      unmerged += merged(characters[i]).size();
    }
    if (merged(inside).size() == unmerged) characters.insert(characters.begin() + 1, "\xE2\x80\x8B");
    std::ranges::for_each(characters, append);
  }

  detail::Vocabulary vocabulary;
  detail::TokenizerModel model;
  detail::Normalizer normalizer;
  std::set<Token> ends, found_late;
  detail::SpecialTokens specials, normalized_specials;
  std::optional<Token> bos, eos;
  detail::TextTemplate text_template;
  bool hides_first_space = false;
  std::string pieces;
  std::vector<size_t> piece_starts{0};
  mutable std::mutex index_mutex;
  mutable std::optional<detail::TokenIndex> index;
};

/// The way into a tokenizer for conversations, which have more markers than a tokenizer knows of.
struct detail::TokenizerAccess {
  using Impl = Tokenizer::Impl;
  static const Impl& of(const Tokenizer& tokenizer) { return *tokenizer.impl_; }
};

}  // namespace tfx
