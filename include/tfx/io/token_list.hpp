#pragma once

#include <algorithm>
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

/// What stands for a space, or for the start of a word, in the tokens of all but byte-level vocabularies.
inline constexpr std::string_view space_sign = "▁";

/// The places of the two texts in `tokenizer.tfx.pair_template`, whose other entries are tokens.
inline constexpr Token first_text = -1, second_text = -2;

inline constexpr std::string_view character_map_key = "tokenizer.ggml.precompiled_charsmap";

/// The steps of a `Normalizer`, as keys hold them. Each step takes what it needs from the front of `arguments`.
struct NormalizerSteps {
  static constexpr std::string_view key = "tokenizer.tfx.normalizer",
                                    arguments_key = "tokenizer.tfx.normalizer_arguments";

  struct Bert {
    bool cleans = true, isolates_ideographs = true, strips_accents, lowers;
  };

  std::vector<std::string> names{}, arguments{};

  static NormalizerSteps read(const Metadata& metadata) {
    using Texts = std::vector<std::string>;
    return {metadata.find<Texts>(key).value_or(Texts{}), metadata.find<Texts>(arguments_key).value_or(Texts{})};
  }

  void write(Metadata& metadata) const {
    metadata.set(std::string(key), names);
    if (!arguments.empty()) metadata.set(std::string(arguments_key), arguments);
  }

  bool has(std::string_view name) const { return std::ranges::count(names, name) > 0; }

  void add_bert(Bert settings) {
    if (settings.cleans) names.emplace_back("CleanText");
    if (settings.isolates_ideographs) names.emplace_back("IsolateIdeographs");
    if (settings.strips_accents) names.insert(names.end(), {"NFD", "StripNonspacingMarks"});
    if (settings.lowers) names.emplace_back("Lowercase");
  }
};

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
