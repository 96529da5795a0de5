#pragma once

// The tokens that end a turn or a text. A file's one EOS is often not the one that ends a turn, and GGUF's converters
// leave the others to their spellings.

#include <set>

#include "tfx/text/tokenizer/vocabulary.hpp"

namespace tfx::detail {

inline constexpr std::string_view end_spellings[]{
    "<eos>", "<end_of_turn>", "<turn|>", "<|tool_response>", "<end_of_utterance>", "<|im_end|>", "<|ifm|im_end|>",
    "<|endoftext|>", "<|end_of_text|>", "<|eot_id|>", "<|eom_id|>", "<|eot|>", "<｜end▁of▁sentence｜>", "<|return|>",
    "<|call|>", "<|calls|>", "<|flush|>", "<EOT>", "_<EOT>", "▁<EOT>", "[EOT]", "[EOS]", "[e~[",
    // An infill is over when padding, the next file or the next repository begins.
    "<|fim_pad|>", "<fim-pad>", "<fim_pad>", "<PAD>", "[PAD]", "<|file_sep|>", "<|plamo:file_separator|>",
    "<|fim_repo|>", "<|repo_name|>", "<fim-repo>", "<REPO>", "<reponame>"};

inline std::set<Token> load_end_tokens(const Metadata& metadata, const Vocabulary& vocabulary) {
  const auto listed = metadata.find<std::vector<Token>>("tokenizer.tfx.end_token_ids").value_or(std::vector<Token>{});
  std::set<Token> ends(listed.begin(), listed.end());
  for (const char* role : {"eos", "eot", "eom", "fim_pad", "fim_rep", "fim_sep"}) {
    if (const auto token = vocabulary.named_by(metadata, fmt::format("tokenizer.ggml.{}_token_id", role))) {
      ends.insert(*token);
    }
  }
  const auto has = [&](std::string_view spelling) { return vocabulary.find(spelling) != Merger::no_token; };
  for (const std::string_view spelling : end_spellings) {
    if (has(spelling)) ends.insert(vocabulary.find(spelling));
  }
  // In vocabularies with channels, it ends only one part of a turn.
  if (has("<|end|>") && !has("<|call|>") && !has("<|calls|>")) ends.insert(vocabulary.find("<|end|>"));
  // It is HTML in Qwen, as an ordinary token, and in Gemma, as an added one.
  if (has("</s>") && vocabulary.type(vocabulary.find("</s>")) != TokenType::normal && !has("<eos>") &&
      !has("<end_of_turn>") && !has("<|plamo:eos|>")) {
    ends.insert(vocabulary.find("</s>"));
  }
  return ends;
}

}  // namespace tfx::detail
