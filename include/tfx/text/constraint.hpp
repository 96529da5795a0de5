#pragma once

#include "tfx/core/non_copyable.hpp"
#include "tfx/text/reply_format.hpp"
#include "tfx/text/sampling/candidates.hpp"
#include "tfx/text/tokenizer.hpp"

namespace tfx {

/// The state of a constraint in one generation. It says which tokens may come next.
class Guide : detail::NonCopyable {
 public:
  ~Guide() override = default;

  /// Returns a mask that is valid until the next call. An empty mask ends the text.
  virtual TokenMask allowed() = 0;
  /// Takes note of the chosen token, which is an allowed one and not an end token.
  virtual void accept(Token token) = 0;
  /// Learns the format of an assistant's reply, before anything else is called. Returns true if the guide then also
  /// covers the markers before a call or an answer. Otherwise all that it allows is an answer's text.
  virtual bool adopt(const ReplyFormat& /*format*/) { return false; }
};

/// Makes the guide for each generation. A `Grammar` is one.
using Constraint = std::function<std::unique_ptr<Guide>(const Tokenizer& tokenizer)>;

}  // namespace tfx
