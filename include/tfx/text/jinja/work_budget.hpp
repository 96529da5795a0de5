#pragma once

#include "tfx/core/error.hpp"

namespace tfx::detail {

/// The work that a template or a schema may still cause. The unit is a byte made or scanned.
class WorkBudget {
 public:
  /// The work that one step of an interpreter, one comparison or one slot of a list counts as.
  static constexpr size_t step = 32;
  static constexpr size_t total = size_t{1} << 30;

  /// `subject` starts the message when it is spent.
  WorkBudget(ErrorCode code, std::string_view subject) : code_(code), subject_(subject) {}

  void spend(size_t units) {
    if (units > left_) throw Error(code_, "{} takes too many steps", subject_);
    left_ -= units;
  }

 private:
  ErrorCode code_;
  std::string_view subject_;
  size_t left_ = total;
};

}  // namespace tfx::detail
