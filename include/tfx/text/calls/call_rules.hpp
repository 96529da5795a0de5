#pragma once

#include "tfx/text/constraint.hpp"
#include "tfx/text/message.hpp"

namespace tfx {
namespace detail {

/// A call as far as its arguments, or in an `object` as far as its name.
struct CallHead {
  std::string name;
  const CallNotation* notation;
  std::string rest;  ///< what has been written after it
};

/// A guide that can also follow text that is no whole token.
class TextGuide : public Guide {
 public:
  virtual bool can_follow(std::string_view text) = 0;
  virtual void follow(std::string_view text) = 0;
};

/// A checker of tool calls. It is an interface so that a generation needs no grammar's code unless it is given one.
class CallChecker : NonCopyable {
 public:
  ~CallChecker() override = default;

  virtual bool admits(const ToolCall& call) const = 0;
  /// Constrains all that follows the head, and allows an end token once the call is whole. It is null if the call is
  /// free.
  virtual std::unique_ptr<TextGuide> guide_after(const CallHead& head, const Tokenizer& tokenizer) const = 0;
};

}  // namespace detail

/// The rules for the calls that a model chooses to make, from `strict_calls`. They are immutable, and cheap to copy.
using CallRules = std::shared_ptr<const detail::CallChecker>;

}  // namespace tfx
