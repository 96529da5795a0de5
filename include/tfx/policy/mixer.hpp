#pragma once

#include "tfx/policy/branch.hpp"
#include "tfx/policy/loader.hpp"

namespace tfx {

/// The states of a step's sequences: entry i belongs to `step.segments()[i]`.
template <class State>
using States = std::span<State* const>;

/// Lets rows see earlier rows of their sequence, through a copyable `State` of its own design.
///
/// Three members are optional:
/// - `bool rewind(State&, size_t position) const` forgets everything from `position` on, and says whether it could.
///   Without it, going back restores a copy of the state or replays the tokens.
/// - `void archive(State&, Archive&) const` lists what a session file has to hold. Without it, a restored session
///   replays its tokens.
/// - `size_t state_bytes(size_t tokens) const` feeds memory estimates.
template <class P>
concept MixerPolicy = std::constructible_from<P, const Loader&> && std::copyable<typename P::State> &&
                      requires(const P& mixer, Step& step, Rows rows, States<typename P::State> states) {
                        { mixer.make_state() } -> std::same_as<typename P::State>;
                        mixer.forward(step, rows, rows, states);
                      };

namespace detail {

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
