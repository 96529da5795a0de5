#pragma once

// Steps that the Hugging Face mappings of text encoders share.

#include "tfx/family/import_layers.hpp"

namespace tfx::hf {

/// Gives `config.json` each second name the value of the first, unless it has both.
inline void alias_config(Checkpoint& checkpoint, Checkpoint::NamePairs pairs) {
  for (const auto& [from, to] : pairs) {
    const auto entry = checkpoint.metadata.entries().find(fmt::format("config.{}", from));
    if (entry != checkpoint.metadata.entries().end() && !checkpoint.metadata.contains(fmt::format("config.{}", to))) {
      set_config(checkpoint, to, entry->second);
    }
  }
}

/// Drops the head that a checkpoint was trained with, unless that classifies whole texts. Then the pairs of {pattern,
/// new name} that match give it the names that `Classifier` reads.
inline void import_classifier(Checkpoint& checkpoint, Checkpoint::NamePairs pairs) {
  for (const char* head : {"cls.*", "lm_head.*", "vocab_*", "decoder", "qa_outputs"}) checkpoint.erase(head);
  const auto classes =
      checkpoint.config<std::vector<std::string>>("architectures").value_or(std::vector<std::string>{});
  if (!classes.empty() && classes[0].ends_with("ForSequenceClassification")) checkpoint.rename(pairs);
  for (const char* head : {"pooler.*", "pre_classifier", "classifier*", "head.*"}) checkpoint.erase(head);
}

/// Imports the usual keys, and the embeddings as BERT names them.
inline void import_encoder_names(Checkpoint& checkpoint) {
  require_values(checkpoint, {{"is_decoder", false}, {"add_cross_attention", false}});
  ignore(checkpoint, {"tie_word_embeddings"});
  import_standard_names(checkpoint);
  set(checkpoint, "attention.causal", false);
  for (const char* buffer : {"embeddings.position_ids", "embeddings.token_type_ids"}) checkpoint.erase(buffer);
  checkpoint.rename({{"*.gamma", "*.weight"},
                     {"*.beta", "*.bias"},
                     {"embeddings.word_embeddings", "token_embd"},
                     {"embeddings.position_embeddings", "position_embd"},
                     {"embeddings.token_type_embeddings", "token_types"},
                     {"embeddings.LayerNorm", "token_embd_norm"}});
}

/// RoBERTa and MPNet count positions from behind the id of their padding token.
inline void skip_padding_positions(Checkpoint& checkpoint, size_t padding) {
  const size_t positions = size(checkpoint, "max_position_embeddings");
  if (padding >= positions - 1) throw Error(ErrorCode::bad_model, "'pad_token_id' in config.json leaves no position");
  checkpoint.edit("position_embd", [&](const Tensor& table) {
    if (table.rows() != positions)
      throw Error(ErrorCode::bad_model, "it has {} rows for {} positions", table.rows(), positions);
    return table.slice(padding + 1, positions - padding - 1);
  });
  set(checkpoint, "context_length", positions - padding - 1);
}

/// Tells `convert` what llama.cpp needs of every BERT.
void export_encoder(auto& out) {
  out.accept("*.bias");
  const auto types = out.checkpoint.tensors.find("token_types.weight");
  const size_t count = types == out.checkpoint.tensors.end() ? 1 : types->second.rows();
  out.checkpoint.metadata.set("tokenizer.ggml.token_type_count", count);
  if (count > 1 && out.checkpoint.tensors.contains("cls.output.weight")) {
    out.warn("llama.cpp gives both texts of a pair the same token type, so its scores differ");
  }
}

}  // namespace tfx::hf
