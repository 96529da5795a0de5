#pragma once

#include "tfx/text/constraint.hpp"
#include "tfx/text/message.hpp"

namespace tfx {
namespace detail {

/// The way in which a call's arguments follow its name.
enum class CallNotation : uint8_t {
  object,  ///< {"name": "f", "arguments": {"x": 1}}
  json,    ///< f[ARGS]{"x": 1}
  python,  ///< f(x=1)
  tagged,  ///< <function=f><parameter=x>1</parameter></function>
};

/// A call as far as its name, and the mark that ends the name.
struct CallHead {
  std::string name;
  CallNotation notation;
  size_t rest;               ///< the bytes that have been written after it
  std::string_view close{};  ///< the marker that has to follow this call, if any
};

/// A checker of tool calls. It is an interface so that a generation needs no grammar's code unless it is given one.
class CallChecker : NonCopyable {
 public:
  ~CallChecker() override = default;

  virtual bool admits(const ToolCall& call) const = 0;
  /// Constrains all that follows the head, and allows an end token once the call is whole. It is empty if the call is
  /// free.
  virtual Constraint constraint_after(const CallHead& head) const = 0;
};

}  // namespace detail

/// The rules for the calls that a model chooses to make, from `strict_calls`. They are immutable, and cheap to copy.
using CallRules = std::shared_ptr<const detail::CallChecker>;

}  // namespace tfx
