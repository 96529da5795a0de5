#pragma once

#include "tfx/policy/embedding.hpp"

namespace tfx {

TFX_INLINE TokenEmbedding::TokenEmbedding(const Loader& loader)
    : table_(loader.table("token_embd", {loader.width(), loader.vocabulary_size()})) {}

TFX_INLINE LinearHead::LinearHead(const Loader& loader, float cap, std::optional<size_t> outputs)
    : finish_{cap > 0 ? Elementwise::soft_cap : Elementwise::identity, cap} {
  const size_t vocabulary = outputs ? *outputs : loader.vocabulary_size();
  if (const auto shared = loader.has("output") ? std::nullopt : loader.target_head(vocabulary)) {
    linear_.weight = *shared;
    return;
  }
  const Tensor weight = loader.tensor(loader.has("output") ? "output" : "token_embd", {loader.width(), vocabulary});
  linear_ = {loader.matrix({weight.named("output.weight")}, Loader::Precision::high),
             loader.optional_vector("output.bias", {vocabulary})};
}

}  // namespace tfx
