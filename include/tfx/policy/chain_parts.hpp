#pragma once

// More of the parts that `Branches` lists.

#include "tfx/policy/chain.hpp"

namespace tfx {

/// Two FFNs side by side, as one: first(x) + second(x).
template <class First, class Second>
class Sum {
 public:
  explicit Sum(const Loader& loader) : first_(loader), second_(loader) {}

  void forward(Step& step, Input in, Output out) const {
    const Rows x = step.resolve(in), first = step.scratch(x.count, x.width);
    detail::run_part(step, first_, x, first, {});
    detail::run_part(step, second_, x, out, {});
    step.ops().copy(first, onto(out.rows));
  }

 private:
  static_assert(!detail::Mixes<First> && !detail::Mixes<Second>, "the parts of a Sum cannot have a State");

  First first_;
  Second second_;
};

/// A part that multiplies by the one value of a tensor, if the file has it.
template <Name tensor>
class LearnedScale {
 public:
  explicit LearnedScale(const Loader& loader) : scale_(loader.has(tensor) ? loader.vector(tensor, {1})[0] : 1) {}

  void forward(Step& step, Rows x) const {
    if (scale_ != 1) step.ops().copy(x, x, scale_);
  }

 private:
  float scale_;
};

template <class First, class Second>
inline constexpr bool portable<Sum<First, Second>> = true;
template <Name tensor>
inline constexpr bool portable<LearnedScale<tensor>> = true;

}  // namespace tfx
