#pragma once

#include "tfx/runtime/engine/model_data.hpp"
#include "tfx/runtime/model.hpp"

namespace tfx {

TFX_INLINE const ModelInfo& Model::info() const { return data_->info; }
TFX_INLINE const Tokenizer& Model::tokenizer() const { return data_->tokenizer.get(); }
TFX_INLINE bool Model::has_chat_template() const { return data_->has_chat_template; }
TFX_INLINE const ChatTemplate& Model::chat_template() const { return data_->chat_template.get(); }

TFX_INLINE size_t Model::state_bytes(size_t tokens) const {
  return data_->network.state_bytes(tokens) + (data_->downstream ? data_->downstream->state_bytes(tokens) : 0);
}

}  // namespace tfx
