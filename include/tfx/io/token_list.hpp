#pragma once

#include <string>
#include <vector>

#include "tfx/io/metadata.hpp"

namespace tfx::detail {

/// The values of `tokenizer.ggml.token_type`. SentencePiece numbers its types the same way.
enum class TokenType : uint8_t { normal = 1, unknown, control, user_defined, unused, byte };

/// The key that says why a folder's tokenizer was not read. Making a `Tokenizer` throws its text.
inline constexpr std::string_view unsupported_tokenizer_key = "tokenizer.tfx.unsupported";

/// GPT-2's splitting rule, which `tokenizer.json` implies without spelling it.
inline constexpr std::string_view gpt2_split_pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

/// The characters that `tokenizer.json` means by punctuation.
inline constexpr std::string_view punctuation_pattern = R"([\p{P}!-/:-@\[-`{-~])";

/// A vocabulary on its way from a Hugging Face folder to the GGUF keys.
struct TokenList {
  static constexpr size_t max_size = size_t{1} << 22;

  std::vector<std::string> texts;
  std::vector<int64_t> types;
  std::vector<double> scores;

  /// Ids that nothing defines are unused.
  void pad_to(size_t size) {
    if (size > max_size) throw Error(ErrorCode::bad_file, "{} tokens are more than the limit of {}", size, max_size);
    while (texts.size() < size) {
      texts.push_back(fmt::format("[PAD{}]", texts.size()));
      types.push_back(static_cast<int64_t>(TokenType::unused));
      scores.push_back(0);
    }
  }

  void define(size_t id, std::string text, TokenType type) {
    pad_to(std::min(id, max_size) + 1);
    texts[id] = std::move(text);
    types[id] = static_cast<int64_t>(type);
  }

  void move_to(Metadata& metadata) {
    metadata.set("tokenizer.ggml.tokens", std::move(texts));
    metadata.set("tokenizer.ggml.token_type", std::move(types));
    metadata.set("tokenizer.ggml.scores", std::move(scores));
  }
};

}  // namespace tfx::detail
