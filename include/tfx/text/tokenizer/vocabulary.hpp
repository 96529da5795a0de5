#pragma once

#include "tfx/core/strings.hpp"
#include "tfx/io/token_list.hpp"
#include "tfx/text/tokenizer/hash_index.hpp"
#include "tfx/text/tokenizer/merger.hpp"

namespace tfx::detail {

/// The thing that comes before a stretch of text, which decides whether it gets a space in front.
enum class Preceded : uint8_t { by_nothing, by_token, by_text };

/// `<|…|>` is never prose, even where a vocabulary does not call it special.
constexpr bool has_bars(std::string_view added) {
  return (added.starts_with("<|") && added.ends_with("|>")) || (added.starts_with("<｜") && added.ends_with("｜>"));
}

/// The token list of a model, searchable by text.
class Vocabulary {
 public:
  explicit Vocabulary(const Metadata& metadata)
      : texts_(metadata.get<std::vector<std::string>>("tokenizer.ggml.tokens")),
        types_(texts_.size(), TokenType::normal),
        ids_(texts_.size()) {
    if (const auto types = metadata.find<std::vector<uint8_t>>("tokenizer.ggml.token_type")) {
      require_one_each("tokenizer.ggml.token_type", types->size());
      std::ranges::transform(*types, types_.begin(), [](uint8_t type) { return static_cast<TokenType>(type); });
    }
    for (const Token token :
         metadata.find<std::vector<Token>>("tokenizer.tfx.respelled").value_or(std::vector<Token>{})) {
      if (contains(token)) texts_[static_cast<size_t>(token)] = replace_all(text(token), " ", "▁");
    }
    // llama.cpp's converter also marks WordPiece's added tokens as the starts of words.
    const bool is_word_piece = metadata.find<std::string>("tokenizer.ggml.model") == "bert";
    for (size_t id = 0; is_word_piece && id < size(); ++id) {
      if (types_[id] == TokenType::user_defined && texts_[id].starts_with(space_sign))
        texts_[id].erase(0, space_sign.size());
    }
    for (uint32_t id = 0; id < size(); ++id) {
      ids_.enter(hash(texts_[id]), [&](uint32_t other) { return texts_[other] == texts_[id]; }) = id;
    }
    // The first conversions of Gemma typed these as normal, and no merge makes them.
    for (const std::string_view turn : {"<start_of_turn>", "<end_of_turn>"}) {
      const Token token = find(turn);
      if (token != Merger::no_token && type(token) == TokenType::normal) {
        types_[static_cast<size_t>(token)] = TokenType::control;
      }
    }
  }
  Vocabulary(const Vocabulary&) = delete;
  Vocabulary& operator=(const Vocabulary&) = delete;
  ~Vocabulary() = default;

  size_t size() const { return texts_.size(); }
  bool contains(int64_t id) const { return id >= 0 && std::cmp_less(id, size()); }
  const std::string& text(Token token) const { return texts_[static_cast<size_t>(token)]; }
  TokenType type(Token token) const { return types_[static_cast<size_t>(token)]; }

  /// Whether this is a control or unknown token, which ordinary text never produces.
  bool is_control(Token token) const { return type(token) == TokenType::control || type(token) == TokenType::unknown; }

  /// The most bytes in a token that encoders search for. They try every length up to this at each place in a text.
  size_t longest_text() const {
    constexpr size_t limit = 512;
    size_t longest = 0;
    for (size_t id = 0; id < size(); ++id)
      longest = std::max(longest, types_[id] == TokenType::normal ? texts_[id].size() : 0);
    if (longest > limit) throw Error(ErrorCode::bad_model, "a token has {} bytes, and the limit is {}", longest, limit);
    return longest;
  }

  /// Appends a token's text, with spaces for `space_sign` unless it is a control token.
  void append_with_spaces(Token token, std::string& out) const {
    out += is_control(token) ? text(token) : replace_all(text(token), space_sign, " ");
  }

  Token find(std::string_view text) const {
    const uint32_t id = ids_.find(hash(text), [&](uint32_t other) { return texts_[other] == text; });
    return id == HashIndex::none ? Merger::no_token : static_cast<Token>(id);
  }

  /// A token that merging may produce.
  Token find_plain(std::string_view text) const {
    const Token token = find(text);
    const bool plain =
        token != Merger::no_token && (type(token) == TokenType::normal || type(token) == TokenType::user_defined);
    return plain ? token : Merger::no_token;
  }

  /// The token that a key names. Converters write -1 or 2^32 - 1 for none.
  std::optional<Token> named_by(const Metadata& metadata, std::string_view key) const {
    const std::optional<int64_t> id = metadata.find<int64_t>(key);
    if (!id || *id == -1 || std::cmp_equal(*id, UINT32_MAX)) return std::nullopt;
    if (!contains(*id)) {
      throw Error(ErrorCode::bad_model, "the key '{}' is {}, but there are {} tokens", key, *id, size());
    }
    return static_cast<Token>(*id);
  }

  void require_one_each(std::string_view key, size_t entries) const {
    if (entries != size()) {
      throw Error(ErrorCode::bad_model, "the key '{}' has {} entries for {} tokens", key, entries, size());
    }
  }

 private:
  static constexpr std::hash<std::string_view> hash{};

  std::vector<std::string> texts_;
  std::vector<TokenType> types_;
  HashIndex ids_;  // into `texts_`
};

}  // namespace tfx::detail
