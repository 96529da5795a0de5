#pragma once

#include "tfx/core/non_copyable.hpp"
#include "tfx/text/sampling/candidates.hpp"
#include "tfx/text/tokenizer.hpp"

namespace tfx {

/// Follows one generation, and says which tokens may come next.
class Guide : detail::NonCopyable {
 public:
  ~Guide() override = default;

  /// Valid until the next call. An empty mask ends the text.
  virtual TokenMask allowed() = 0;
  /// One of the allowed tokens was chosen, and it is not an end token.
  virtual void accept(Token token) = 0;
};

/// Makes the guide for each generation. A `Grammar` is one.
using Constraint = std::function<std::unique_ptr<Guide>(const Tokenizer& tokenizer)>;

}  // namespace tfx
