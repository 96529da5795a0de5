#pragma once

#include <tuple>
#include <utility>

#include "tfx/policy/mixer.hpp"

namespace tfx::detail {

template <size_t index, class P>
struct PartAt {
  explicit PartAt(const Loader& loader) : policy(loader) {}
  P policy;
};

template <size_t index>
struct PartAt<index, None> {
  explicit PartAt(const Loader& /*loader*/) {}
  None policy;
};

template <class Indices, class... Parts>
class IndexedParts;

/// Several policies, built in order, that keep their states as one mixer does. They are bases, because a
/// `std::tuple` builds its elements in no fixed order.
template <size_t... i, class... Parts>
class IndexedParts<std::index_sequence<i...>, Parts...> : PartAt<i, Parts>... {  // NOLINT(misc-multiple-inheritance)
  static constexpr bool mixes = (Mixes<Parts> || ...);

 public:
  using State = std::conditional_t<mixes, std::tuple<StateOf<Parts>...>, NoState>;
  static constexpr bool keeps_nothing = (StateTraits<Parts>::keeps_nothing && ...);

  explicit IndexedParts([[maybe_unused]] const Loader& loader) : PartAt<i, Parts>(loader)... {}

  State make_state() const
    requires mixes
  {
    return {StateTraits<Parts>::make(part<i>())...};
  }

  size_t state_bytes(size_t tokens) const
    requires mixes
  {
    return (StateTraits<Parts>::bytes(part<i>(), tokens) + ...);
  }

  bool rewind(State& state, size_t position) const
    requires(mixes && (StateTraits<Parts>::rewinds && ...))
  {
    return (StateTraits<Parts>::rewind(part<i>(), std::get<i>(state), position) && ...);
  }

  bool roll_parts_back(State& state, size_t position) const
    requires(mixes && (StateTraits<Parts>::can_roll_back && ...))
  {
    return (StateTraits<Parts>::roll_back(part<i>(), std::get<i>(state), position) && ...);
  }

  void archive(State& state, Archive& archive) const
    requires(mixes && (StateTraits<Parts>::archives && ...))
  {
    (StateTraits<Parts>::archive(part<i>(), std::get<i>(state), archive), ...);
  }

  template <size_t index>
  const auto& part() const {
    return policy_at<index>(*this);
  }

  /// One part's share of the states. It is empty if the part has none.
  template <size_t index>
  static auto states_of([[maybe_unused]] Step& step, [[maybe_unused]] States<State> states) {
    using Part = std::tuple_element_t<index, std::tuple<Parts...>>;
    std::span<StateOf<Part>*> own;
    if constexpr (Mixes<Part>) {
      own = step.scratch<StateOf<Part>*>(states.size());
      for (size_t s = 0; s < own.size(); ++s) own[s] = &std::get<index>(*states[s]);
    }
    return States<StateOf<Part>>(own);
  }

 private:
  template <size_t index, class P>
  static const P& policy_at(const PartAt<index, P>& held) {
    return held.policy;
  }
};

template <class... Parts>
using PartList = IndexedParts<std::index_sequence_for<Parts...>, Parts...>;

}  // namespace tfx::detail
