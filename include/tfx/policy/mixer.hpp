#pragma once

#include "tfx/policy/branch.hpp"
#include "tfx/policy/loader.hpp"

namespace tfx {

/// A policy that lets rows see earlier rows of their sequence, through a copyable `State` of its own design.
///
/// Four members are optional:
/// - `bool rewind(State&, size_t position) const` forgets everything from `position` on, and says whether it could.
///   Without it, going back restores a copy of the state or replays the tokens.
/// - `void archive(State&, Archive&) const` lists what a session file has to hold. Without it, a restored session
///   replays its tokens.
/// - `size_t state_bytes(size_t tokens) const` feeds memory estimates.
/// - `static constexpr bool keeps_nothing = true` says that rows only read the states, and never change one. After the
///   last layer that keeps something, only the rows whose outputs are wanted are computed.
template <class P>
concept MixerPolicy = std::constructible_from<P, const Loader&> && std::copyable<typename P::State> &&
                      requires(const P& mixer, Step& step, Rows rows, States<typename P::State> states) {
                        { mixer.make_state() } -> std::same_as<typename P::State>;
                        mixer.forward(step, rows, rows, states);
                      };

/// Whether a mixer without `rewind` changes its state only through `Step::recur`, or after `Step::save_state`. A wrong
/// guess is then undone with no checkpoint and no replay. Specialise it for a mixer of your own that qualifies.
template <class Mixer>
inline constexpr bool rolls_back = false;

namespace detail {

/// The state of a policy that has none.
struct NoState {};

template <class P>
struct StateOfPolicy : std::type_identity<NoState> {};
template <class P>
  requires requires { typename P::State; }
struct StateOfPolicy<P> : std::type_identity<typename P::State> {};

template <class P>
using StateOf = typename StateOfPolicy<P>::type;

/// A policy whose rows depend on other rows of their sequence. Its state may still be an empty type.
template <class P>
concept Mixes = !std::same_as<StateOf<P>, NoState>;

/// A mixer's optional members, with what holds in their absence. An empty state needs none of them.
template <class P>
struct StateTraits {
  using State = StateOf<P>;

  static constexpr bool has_rewind = requires(const P& policy, State& state) { policy.rewind(state, size_t{}); };
  static constexpr bool has_archive =
      requires(const P& policy, State& state, Archive& to) { policy.archive(state, to); };
  static constexpr bool rewinds = has_rewind || std::is_empty_v<State>;
  /// Only a list of parts has this member.
  static constexpr bool has_roll_back =
      requires(const P& policy, State& state) { policy.roll_parts_back(state, size_t{}); };
  static constexpr bool can_roll_back = rewinds || has_roll_back || rolls_back<P>;
  static constexpr bool archives = has_archive || std::is_empty_v<State>;
  static constexpr bool keeps_nothing = !Mixes<P> || requires { requires P::keeps_nothing; };

  static State make([[maybe_unused]] const P& policy) {
    if constexpr (Mixes<P>) {
      return policy.make_state();
    } else {
      return {};
    }
  }

  static size_t bytes([[maybe_unused]] const P& policy, [[maybe_unused]] size_t tokens) {
    if constexpr (requires { policy.state_bytes(tokens); }) return policy.state_bytes(tokens);
    return 0;
  }

  static bool rewind([[maybe_unused]] const P& policy, [[maybe_unused]] State& state,
                     [[maybe_unused]] size_t position) {
    if constexpr (has_rewind) return policy.rewind(state, position);
    return rewinds;
  }

  /// Does what the journal leaves to do.
  static bool roll_back([[maybe_unused]] const P& policy, [[maybe_unused]] State& state,
                        [[maybe_unused]] size_t position) {
    if constexpr (rewinds) {
      return rewind(policy, state, position);
    } else if constexpr (has_roll_back) {
      return policy.roll_parts_back(state, position);
    } else {
      return rolls_back<P>;
    }
  }

  static void archive([[maybe_unused]] const P& policy, [[maybe_unused]] State& state, [[maybe_unused]] Archive& to) {
    if constexpr (has_archive) policy.archive(state, to);
  }
};

/// A mixer with its states attached, so that residual policies can treat it like any other branch.
template <class Mixer>
struct BoundMixer {
  using Policy = Mixer;
  const Mixer* mixer;
  States<typename Mixer::State> states;

  template <class In, class Out>
    requires requires(Step& step, In in, Out out) { mixer->forward(step, in, out, states); }
  void forward(Step& step, In in, Out out) const {
    mixer->forward(step, in, out, states);
  }
};

}  // namespace detail
}  // namespace tfx
