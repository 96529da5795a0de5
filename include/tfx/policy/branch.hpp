#pragma once

#include "tfx/policy/composition.hpp"
#include "tfx/policy/step.hpp"

namespace tfx {

/// Something that maps rows to rows: an FFN, a head, or a mixer bound to the step's states.
template <class P>
concept Branch = requires(const P& branch, Step& step, Rows rows) { branch.forward(step, rows, rows); };

/// A branch that takes a pending norm, and can add its result to the residual stream. The input's rows may then be the
/// output's, so it must have read all of the input before it first writes.
template <class P>
concept FusedBranch = requires(const P& branch, Step& step, Input in, Output out) { branch.forward(step, in, out); };

namespace detail {

/// The policy behind a branch, which may only be a binding of it.
template <class P>
struct PolicyBehind : std::type_identity<P> {};
template <class P>
  requires requires { typename P::Policy; }
struct PolicyBehind<P> : std::type_identity<typename P::Policy> {};

}  // namespace detail

/// Runs a branch in its fused form if it has one, and between unfused operations if not.
template <Branch P>
void run_branch(Step& step, const P& branch, Input in, Output out) {
  using Policy = typename detail::PolicyBehind<P>::type;
  step.timed(detail::type_name<Policy>, [&] {
    if constexpr (FusedBranch<P>) {
      step.run(portable<Policy>, [&] { branch.forward(step, in, out); });
    } else {
      const Rows values = step.resolve(in), result = out.add ? step.scratch(out.rows.count, out.rows.width) : out.rows;
      step.run(portable<Policy>, [&] { branch.forward(step, values, result); });
      if (out.add) step.ops().copy(result, out);
    }
  });
}

/// An output that adds to `x`.
inline Output onto(Rows x) { return {x, true}; }

}  // namespace tfx
