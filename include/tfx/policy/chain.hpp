#pragma once

// The parts that `Branches`, `Prologue` and `Epilogue` list. A part maps rows of the model's width to such rows. It is
// an FFN, a mixer, a policy that works in place, or `None`.

#include <boost/mp11/algorithm.hpp>

#include "tfx/policy/norm.hpp"
#include "tfx/policy/part_list.hpp"

namespace tfx {

/// A part that updates rows in place. If they depend on other rows, it has a `State` as a mixer does, and takes its
/// `States` as a third argument.
template <class P>
concept InPlacePolicy =
    std::constructible_from<P, const Loader&> &&
    ((!detail::Mixes<P> && requires(const P& part, Step& step, Rows x) { part.forward(step, x); }) ||
     requires(const P& part, Step& step, Rows x, States<typename P::State> states) { part.forward(step, x, states); });

namespace detail {

/// A part that is a norm, and that the next part can apply as it reads.
template <class P>
concept PendingNorm = requires(const P& part) {
  { part.fused() } -> std::same_as<const Normalization&>;
};

template <class P>
void run_in_place(Step& step, const P& part, Rows x, [[maybe_unused]] States<StateOf<P>> states) {
  const auto work = [&] {
    step.run(portable<P>, [&] {
      if constexpr (requires { part.forward(step, x, states); }) {
        part.forward(step, x, states);
      } else {
        part.forward(step, x);
      }
    });
  };
  Composite<P> ? work() : step.timed(type_name<P>, work);  // The time of a composite is booked to its parts.
  PendingNorm<P> ? step.observe_policy<P>("norm", x) : observe_output<P>(step, x);
}

/// Runs a part that is an FFN or a mixer. `in` and `out` may be the same rows.
template <class P>
void run_part(Step& step, const P& part, Input in, Output out, [[maybe_unused]] States<StateOf<P>> states) {
  const auto run = [&]<class Bound>(const Bound& branch) {
    const bool overwrites_input =
        !FusedBranch<Bound> && !out.add && in.norm == nullptr && in.rows.data == out.rows.data;
    if (!overwrites_input) return run_branch(step, branch, in, out);
    const Rows result = step.scratch(out.rows.count, out.rows.width);
    run_branch(step, branch, in, result);
    step.ops().copy(result, out);
  };
  if constexpr (Mixes<P>) {
    run(BoundMixer<P>{&part, states});
  } else {
    run(part);
  }
}

template <class... Parts>
class ChainOf : public PartList<Parts...> {
  using List = PartList<Parts...>;
  static constexpr size_t count = sizeof...(Parts);

 public:
  using PartTypes = boost::mp11::mp_list<Parts...>;
  using typename List::State;

  explicit ChainOf(const Loader& loader) : List(loader) {}

  /// Passes `in` through the parts to `out`, which may be the same rows.
  void forward(Step& step, Input in, Output out, States<State> states = {}) const {
    forward_from<0>(step, in, out, states);
  }

  /// Lets each part in turn update `x`. With `narrow`, it calls `Step::narrow` once no later part mixes rows.
  void update(Step& step, Rows x, States<State> states, bool narrow = false) const {
    update_from<0>(step, x, states, narrow);
  }

 private:
  template <size_t i>
  using Part = boost::mp11::mp_at_c<PartTypes, i>;

  static constexpr bool mixes_from(size_t first) {
    size_t i = 0;
    return ((i++ >= first && Mixes<Parts>) || ...);
  }

  template <size_t i>
  void forward_from(Step& step, Input in, Output out, [[maybe_unused]] States<State> states) const {
    if constexpr (i == count) {
      step.ops().copy(step.resolve(in), out);
    } else if constexpr (PendingNorm<Part<i>>) {
      forward_from<i + 1>(step, pending(step, this->template part<i>(), step.resolve(in)), out, states);
    } else if constexpr (InPlacePolicy<Part<i>>) {
      Rows x = step.resolve(in);
      if (i == 0 && in.norm == nullptr) {  // These rows are the caller's.
        x = step.scratch(x.count, x.width);
        step.ops().copy(in.rows, x);
      }
      run_in_place(step, this->template part<i>(), x, List::template states_of<i>(step, states));
      forward_from<i + 1>(step, x, out, states);
    } else {
      const Output result = i + 1 == count ? out : step.scratch(in.rows.count, in.rows.width);
      run_part(step, this->template part<i>(), in, result, List::template states_of<i>(step, states));
      if constexpr (i + 1 < count) forward_from<i + 1>(step, result.rows, out, states);
    }
  }

  template <size_t i>
  void update_from([[maybe_unused]] Step& step, [[maybe_unused]] Rows x, [[maybe_unused]] States<State> states,
                   [[maybe_unused]] bool narrow) const {
    if constexpr (i < count) {
      if (narrow && !mixes_from(i)) x = step.narrow(x);
      if constexpr (InPlacePolicy<Part<i>>) {
        run_in_place(step, this->template part<i>(), x, List::template states_of<i>(step, states));
      } else {
        run_part(step, this->template part<i>(), x, x, List::template states_of<i>(step, states));
      }
      update_from<i + 1>(step, x, states, narrow);
    }
  }
};

template <class... Parts>
using ChainWithoutNone = boost::mp11::mp_remove<ChainOf<Parts...>, None>;

}  // namespace detail

/// Parts that run one after another, as one FFN or, if any of them has a state, as one mixer. Derive from it to put a
/// connection of your own around some parts, as `Add` does.
template <class... Parts>
struct Chain : detail::ChainWithoutNone<Parts...> {
  explicit Chain(const Loader& loader) : detail::ChainWithoutNone<Parts...>(loader) {}
};

/// A residual connection: x += parts(x).
template <class... Parts>
struct Add : Chain<Parts...> {
  using Chain<Parts...>::Chain;

  void forward(Step& step, Rows x, States<typename Chain<Parts...>::State> states) const {
    Chain<Parts...>::forward(step, x, onto(x), states);
  }
};

/// A norm as a part, with the name of its tensor.
template <Name tensor, class Norm>
class NamedNorm {
 public:
  explicit NamedNorm(const Loader& loader) : norm_(loader, NormSite{tensor, loader.width()}) {}

  void forward(Step& step, Rows x) const { norm_.forward(step, x, x); }
  const Normalization& fused() const
    requires FusedNorm<Norm>
  {
    return norm_.fused();
  }

 private:
  Norm norm_;
};

/// A part that multiplies by a constant fraction.
template <int numerator, int denominator = 1>
struct Scale {
  explicit Scale(const Loader& /*loader*/) {}

  static void forward(Step& step, Input in, Output out) {
    step.ops().copy(step.resolve(in), out, static_cast<float>(numerator) / static_cast<float>(denominator));
  }
};

/// A part that multiplies by the value of a key, or by 1 if the file lacks that.
template <Name key>
class ScaleBy {
 public:
  explicit ScaleBy(const Loader& loader) : factor_(loader.positive(key, 1)) {}

  void forward(Step& step, Input in, Output out) const { step.ops().copy(step.resolve(in), out, factor_); }

 private:
  float factor_;
};

/// The policy `P` with other names for its tensors, as `Loader::renamed` makes them: `Renamed<"cross_*", P>`.
template <Name pattern, class P>
struct Renamed : P {
  explicit Renamed(const Loader& loader) : P(loader.renamed(pattern)) {}

  static bool matches(const Loader& loader)
    requires requires { P::matches(loader); }
  {
    return P::matches(loader.renamed(pattern));
  }
};

template <class... Parts>
inline constexpr bool portable<Chain<Parts...>> = true;
template <class... Parts>
inline constexpr bool portable<Add<Parts...>> = true;
template <Name tensor, class Norm>
inline constexpr bool portable<NamedNorm<tensor, Norm>> = portable<Norm>;
template <int numerator, int denominator>
inline constexpr bool portable<Scale<numerator, denominator>> = true;
template <Name key>
inline constexpr bool portable<ScaleBy<key>> = true;
template <Name pattern, class P>
inline constexpr bool portable<Renamed<pattern, P>> = portable<P>;
template <Name pattern, class P>
inline constexpr bool rolls_back<Renamed<pattern, P>> = rolls_back<P>;

}  // namespace tfx
