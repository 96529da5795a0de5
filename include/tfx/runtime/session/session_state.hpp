#pragma once

#include "tfx/runtime/decoding/decode_loop.hpp"

namespace tfx::detail {

/// What a `Session` consists of: one history, and a loop of its own to compute it.
struct SessionState {
  SessionState(const Model& model, const SessionOptions& options) : loop(model, options), history(model) {
    history.reserve_context();
  }

  DecodeLoop loop;
  TokenHistory history;
  std::vector<Token> incoming;  ///< New tokens are copied here first, as they may be a view of the history's.
  size_t reused_tokens = 0;
};

}  // namespace tfx::detail
