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

/// A part that is made of others.
template <class P>
concept Composite = requires { typename P::PartTypes; };

/// Shows a policy's output to an observer. That of a composite is its last part's, which has been shown.
template <class P>
void observe_output([[maybe_unused]] Step& step, [[maybe_unused]] Rows values) {
  constexpr bool has_state = requires { typename P::State; };
  if constexpr (!Composite<P>) step.observe_policy<P>(has_state ? "mixer" : "part", values);
}

}  // namespace detail

/// Runs a branch in its fused form if it has one, and between unfused operations if not.
template <Branch P>
void run_branch(Step& step, const P& branch, Input in, Output out) {
  using Policy = typename detail::PolicyBehind<P>::type;
  step.timed(detail::type_name<Policy>, [&] {
    const bool adds_apart = out.add && (!FusedBranch<P> || step.shows_policies());
    const Output result = adds_apart ? Output(step.scratch(out.rows.count, out.rows.width)) : out;
    if constexpr (FusedBranch<P>) {
      step.run(portable<Policy>, [&] { branch.forward(step, in, result); });
    } else {
      const Rows values = step.resolve(in);
      step.run(portable<Policy>, [&] { branch.forward(step, values, result.rows); });
    }
    detail::observe_output<Policy>(step, result.rows);
    if (adds_apart) step.ops().copy(result.rows, out);
  });
}

/// An output that adds to `x`.
inline Output onto(Rows x) { return {x, true}; }

}  // namespace tfx
