#pragma once

#include "tfx/text/sampling/candidates.hpp"
#include "tfx/text/tokenizer.hpp"
#include "tfx/text/tokenizer/token_index.hpp"

namespace tfx::detail {

/// A guide that has the model write a given text, in whichever tokens it likes. They may be control tokens.
class MarkerGuide {
 public:
  explicit MarkerGuide(Tokenizer tokenizer) : tokenizer_(std::move(tokenizer)) {}

  void require(std::string_view text) { rest_ = text; }
  bool is_done() const { return rest_.empty(); }

  /// Once the text is written, this is any token but those that end a reply. It is valid until the next call.
  TokenMask allowed() {
    if (is_done() && allows_any_) return mask_;
    allows_any_ = is_done();
    mask_.assign(ceil_div(tokenizer_.size(), 64), 0);
    for (Token token = 0; std::cmp_less(token, tokenizer_.size()); ++token) {
      const std::string_view piece = tokenizer_.piece(token);
      if ((allows_any_ || (!piece.empty() && rest_.starts_with(piece))) && !tokenizer_.is_end(token))
        allow(mask_, token);
    }
    return mask_;
  }

  void accept(Token token) {
    if (!is_done()) rest_.erase(0, tokenizer_.piece(token).size());
  }

 private:
  Tokenizer tokenizer_;
  std::string rest_;
  std::vector<uint64_t> mask_;
  bool allows_any_ = false;
};

}  // namespace tfx::detail
