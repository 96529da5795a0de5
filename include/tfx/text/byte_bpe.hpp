#pragma once

#ifdef TFX_HAVE_UTF8PROC
#include <utf8proc.h>
#endif

#include "tfx/text/split_rules.hpp"
#include "tfx/text/splitter.hpp"
#include "tfx/text/vocabulary.hpp"

namespace tfx::detail {

/// GPT-2 spells each byte as a printable character: itself if it is one, and otherwise the next free code from U+0100.
inline constexpr auto byte_letters = [] {
  std::array<char32_t, 256> letters{};
  char32_t spare = 0x100;
  for (char32_t byte = 0; byte < 256; ++byte) {
    letters[byte] = (byte > 32 && byte < 127) || (byte > 160 && byte != 173) ? byte : spare++;
  }
  return letters;
}();

inline constexpr auto letter_bytes = [] {
  std::array<int16_t, 0x144> bytes{};
  bytes.fill(-1);
  for (size_t byte = 0; byte < 256; ++byte) bytes[byte_letters[byte]] = static_cast<int16_t>(byte);
  return bytes;
}();

/// `text` in Unicode's composed form, if tfx was built with utf8proc and the text is UTF-8.
inline std::string composed(std::string_view text) {
#ifdef TFX_HAVE_UTF8PROC
  utf8proc_uint8_t* result = nullptr;
  const utf8proc_ssize_t length =
      utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &result,
                   static_cast<utf8proc_option_t>(
                       UTF8PROC_STABLE | UTF8PROC_COMPOSE));  // NOLINT(clang-analyzer-optin.core.EnumCastOutOfRange)
  const std::unique_ptr<void, void (*)(void*)> owner(result, std::free);
  if (length == UTF8PROC_ERROR_NOMEM) throw std::bad_alloc();
  if (length >= 0) return {reinterpret_cast<const char*>(result), static_cast<size_t>(length)};
#endif
  return std::string(text);
}

/// Byte-level BPE: `tokenizer.ggml.model` = "gpt2".
class ByteBpe {
 public:
  ByteBpe(const Metadata& metadata, const Vocabulary& vocabulary)
      : vocabulary_(&vocabulary),
        rule_(load_rule(metadata, vocabulary)),
        splitter_(rule_.patterns),
        compose_(metadata.find<bool>("tokenizer.tfx.nfc").value_or(false)),
        space_prefix_(metadata.contains("tokenizer.tfx.split_patterns") &&
                      metadata.find<bool>("tokenizer.ggml.add_space_prefix") == true) {
    for (size_t byte = 0; byte < 256; ++byte) {
      byte_tokens_[byte] = vocabulary.find(spelled(std::string(1, static_cast<char>(byte))));
    }
    const auto merges = metadata.get<std::vector<std::string>>("tokenizer.ggml.merges");
    merges_.reserve(merges.size());
    for (size_t rank = 0; rank < merges.size(); ++rank) {
      const std::string_view pair = merges[rank];
      const size_t space = pair.find(' ', 1);
      if (space == std::string_view::npos) {
        throw Error(ErrorCode::bad_model, "entry {} of 'tokenizer.ggml.merges' is not a pair", rank);
      }
      const std::string_view left = pair.substr(0, space), right = pair.substr(space + 1);
      const Token joined = vocabulary.find_plain(std::string(left).append(right));
      if (joined == Merger::no_token) continue;
      merges_.emplace(key(vocabulary.find(left), vocabulary.find(right)),
                      Merger::Merge{static_cast<float>(rank), joined});
    }
  }

  bool adds_bos() const { return rule_.adds_bos; }
  static bool hides_first_space() { return false; }

  void encode(std::string_view text, bool /*at_start*/, std::vector<Token>& out) const {
    std::string changed;
    if (compose_) text = changed = composed(text);
    if (space_prefix_ && !text.starts_with(' ')) text = changed = fmt::format(" {}", text);
    Merger merger;
    splitter_.split(text, [&](std::string_view word) {
      if (const Token whole = rule_.whole_words ? vocabulary_->find_plain(spelled(word)) : Merger::no_token;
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
            const auto found = merges_.find(key(left.token, right.token));
            return found == merges_.end() ? std::nullopt : std::optional(found->second);
          },
          [&](const Merger::Symbol& symbol) { out.push_back(symbol.token); });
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

  static std::string spelled(std::string_view bytes) {
    std::string letters;
    for (const char byte : bytes) append_utf8(letters, byte_letters[static_cast<uint8_t>(byte)]);
    return letters;
  }

  static SplitRule load_rule(const Metadata& metadata, const Vocabulary& vocabulary) {
    if (auto patterns = metadata.find<std::vector<std::string>>("tokenizer.tfx.split_patterns")) {
      return {*std::move(patterns), metadata.find<bool>("tokenizer.tfx.ignore_merges").value_or(false)};
    }
    const std::string name = metadata.find<std::string>("tokenizer.ggml.pre").value_or("default");
    if (name != "default") return split_rule(name);
    // Files from before May 2024 name no rule. The vocabularies of that time that do not use GPT-2's are easily told.
    if (vocabulary.find("<|begin_of_text|>") != Merger::no_token) return split_rule("llama-bpe");
    return split_rule(vocabulary.find("<|im_start|>") > 100'000 ? "qwen2" : "gpt-2");
  }

  const Vocabulary* vocabulary_;
  SplitRule rule_;
  Splitter splitter_;
  bool compose_, space_prefix_;
  std::array<Token, 256> byte_tokens_{};
  std::unordered_map<uint64_t, Merger::Merge> merges_;
};

}  // namespace tfx::detail
