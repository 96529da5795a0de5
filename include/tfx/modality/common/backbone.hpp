#pragma once

// Whether a network fits the language model that it is to run beside.

#include "tfx/modality/common/import.hpp"
#include "tfx/runtime/model.hpp"

namespace tfx::detail {

/// Throws unless this dimension of a tensor, which meets the backbone's rows, is their width.
inline void require_width(const Checkpoint& view, std::string_view tensor, size_t dimension, const Model& backbone) {
  const Shape& shape = find_tensor(view, tensor).shape();
  const size_t expected = dimension < shape.size() ? shape[dimension] : 1;
  if (expected == backbone.info().width) return;
  throw Error(ErrorCode::bad_model, "it is for a model of width {}, and this one has {}", expected,
              backbone.info().width);
}

/// The control token that is spelt so.
inline Token marker(const Tokenizer& tokenizer, std::string_view spelling) {
  const std::vector<Token> tokens = tokenizer.encode(spelling, {.control = ControlTokens::parse});
  if (tokens.size() != 1) throw Error(ErrorCode::bad_model, "it is for a model that has the token {}", spelling);
  return tokens[0];
}

}  // namespace tfx::detail
