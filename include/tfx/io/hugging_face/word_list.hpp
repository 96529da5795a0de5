#pragma once

// WordPiece vocabularies: BERT's `vocab.txt`, and the spelling that GGUF gives their pieces.

#include "tfx/io/hugging_face/post_processor.hpp"

namespace tfx::detail {

/// Reads `vocab.txt`, which has a token on each line. `config` is `tokenizer_config.json`, or null.
inline void read_word_list(std::string_view text, const nlohmann::json& config, TokenList& tokens, Metadata& metadata) {
  while (!text.empty()) {
    const std::string_view line = text.substr(0, text.find('\n'));
    tokens.define(tokens.texts.size(), std::string(line), TokenType::normal);
    text.remove_prefix(std::min(text.size(), line.size() + 1));
  }
  const auto special = [&](std::string_view role, std::string_view usual) -> std::optional<int64_t> {
    const nlohmann::json& stated = member(config, role);
    const std::string_view spelling =
        stated.is_null() ? usual : text_of(stated.is_object() ? stated.at("content") : stated);
    const auto id = static_cast<size_t>(std::ranges::find(tokens.texts, spelling) - tokens.texts.begin());
    if (id == tokens.texts.size()) return std::nullopt;
    tokens.define(id, std::string(spelling), TokenType::control);
    return id;
  };
  special("pad_token", "[PAD]");
  special("mask_token", "[MASK]");
  const auto unknown = special("unk_token", "[UNK]"), start = special("cls_token", "[CLS]"),
             separator = special("sep_token", "[SEP]");
  if (!unknown || !start || !separator)
    throw Error(ErrorCode::unsupported, "it lacks one of BERT's [UNK], [CLS] and [SEP]");

  metadata.set("tokenizer.ggml.model", "bert");
  metadata.set("tokenizer.ggml.unknown_token_id", *unknown);
  set_bert_template(metadata, *start, *separator);
  const bool lowers = member(config, "do_lower_case") != false;
  const nlohmann::json& strips = member(config, "strip_accents");
  NormalizerSteps steps;
  steps.add_bert({.isolates_ideographs = member(config, "tokenize_chinese_chars") != false,
                  .strips_accents = strips.is_null() ? lowers : strips == true,
                  .lowers = lowers});
  steps.write(metadata);
}

/// Hugging Face marks the pieces that go on with a word by "##", and GGUF those that start one by `space_sign`.
inline void mark_word_starts(TokenList& tokens) {
  for (size_t id = 0; id < tokens.texts.size(); ++id) {
    std::string& text = tokens.texts[id];
    if (static_cast<TokenType>(tokens.types[id]) != TokenType::normal) continue;
    text.size() > 2 && text.starts_with("##") ? text.erase(0, 2) : text.insert(0, space_sign);
  }
}

}  // namespace tfx::detail
