#pragma once

#include "tfx/runtime/engine/model_data.hpp"
#include "tfx/runtime/model.hpp"
#include "tfx/text/standard_reply_parser.hpp"

namespace tfx {

TFX_INLINE const ModelInfo& Model::info() const { return data_->info; }
TFX_INLINE const Tokenizer& Model::tokenizer() const { return data_->tokenizer.get(); }
TFX_INLINE bool Model::has_chat_template() const { return data_->has_chat_template; }
TFX_INLINE const ChatTemplate& Model::chat_template() const { return data_->chat_template.get(); }

TFX_INLINE std::unique_ptr<ReplyParser> Model::reply_parser(const Prompt& prompt, const CallRules& calls) const try {
  if (!prompt.opens_turn) return std::make_unique<StandardReplyParser>(ReplyContext{prompt, {}, calls});
  constexpr size_t ending_tokens = 64;  // This is enough for a marker that is spelt out byte by byte.
  std::string ending;
  for (const Token token : std::span(prompt.tokens).last(std::min(ending_tokens, prompt.tokens.size()))) {
    if (token >= 0 && std::cmp_less(token, tokenizer().size())) ending += tokenizer().piece(token);
  }
  const ReplyContext context{prompt, ending, calls};
  const detail::Network& network = data_->network;
  if (network.make_reply_parser != nullptr) return network.make_reply_parser(context);
  return std::make_unique<StandardReplyParser>(context, network.reply_format);
}
TFX_CATCH_OUT_OF_MEMORY

TFX_INLINE std::optional<Model> Model::predictor() const {
  if (!data_->predictor) return std::nullopt;
  return Model({data_, data_->predictor.get()});  // It may use this model's weights, so it keeps all of them alive.
}

TFX_INLINE size_t Model::state_bytes(size_t tokens) const {
  return data_->network.state_bytes(tokens) + (data_->downstream ? data_->downstream->state_bytes(tokens) : 0);
}

}  // namespace tfx
