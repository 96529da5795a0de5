#pragma once

// Compositions without choices, as the pieces of a `Network`.

#include "tfx/model/family.hpp"
#include "tfx/model/network.hpp"
#include "tfx/policy/chain.hpp"
#include "tfx/policy/embedding.hpp"

namespace tfx::detail {

/// `state` itself if it has the type with this tag, or else the first such state among those of a list of parts.
template <class State>
void* find_state(State& state, const void* type) {
  return type == &type_tag<State> ? &state : nullptr;
}
template <class... Parts>
void* find_state(std::tuple<Parts...>& states, const void* type) {
  void* found = type == &type_tag<std::tuple<Parts...>> ? &states : nullptr;
  std::apply([&](Parts&... state) { ((found = found != nullptr ? found : find_state(state, type)), ...); }, states);
  return found;
}

template <class State>
struct StateHolder final : LayerState {
  explicit StateHolder(State initial) : state(std::move(initial)) {}
  std::unique_ptr<LayerState> clone() const override { return std::make_unique<StateHolder>(state); }
  void* find(const void* type) override { return find_state(state, type); }

  State state;
};

/// The members of the `StateKeeper` `Base`, for the state of a policy that the derived class holds.
template <class Base, class P>
class KeeperOf : public Base {
  using Traits = StateTraits<P>;
  using State = StateOf<P>;

 public:
  bool has_state() const final { return Mixes<P>; }
  std::unique_ptr<LayerState> make_state() const final {
    return std::make_unique<StateHolder<State>>(Traits::make(policy()));
  }
  size_t state_bytes(size_t tokens) const final { return Traits::bytes(policy(), tokens); }
  bool can_rewind() const final { return Traits::rewinds; }
  bool rewind(LayerState& state, size_t position) const final { return Traits::rewind(policy(), own(state), position); }
  bool can_roll_back() const final { return Traits::can_roll_back; }
  bool roll_back(LayerState& state, size_t position) const final {
    return Traits::roll_back(policy(), own(state), position);
  }
  bool can_archive() const final { return Traits::archives; }
  void archive(LayerState& state, Archive& archive) const final { Traits::archive(policy(), own(state), archive); }

 protected:
  State& own(LayerState& state) const { return static_cast<StateHolder<State>&>(state.part_of(*this)).state; }

  /// It is empty if the policy has no state.
  States<State> own(Step& step, LayerStates states) const {
    if (!Mixes<P>) return {};
    const std::span<State*> typed = step.scratch<State*>(states.size());
    for (size_t s = 0; s < typed.size(); ++s) typed[s] = &own(*states[s]);
    return typed;
  }

 private:
  virtual const P& policy() const = 0;
};

template <class Composition>
class BlockLayer;

template <class Norm, class Mixer, class Ffn, class Residual>
class BlockLayer<Block<Norm, Mixer, Ffn, Residual>> final : public KeeperOf<Layer, Mixer> {
 public:
  explicit BlockLayer(const Loader& loader) : flow_(loader), mixer_(loader), ffn_(loader) {}

  std::string composition() const override { return type_name<Block<Norm, Mixer, Ffn, Residual>>(); }
  bool keeps_nothing() const override { return StateTraits<Mixer>::keeps_nothing; }

  void forward(Step& step, Rows x, LayerStates states) const override {
    const BoundMixer<Mixer> mixer{&mixer_, this->own(step, states)};
    step.run(portable<Residual> && portable<Norm>, [&] { flow_.forward(step, x, mixer, ffn_); });
  }

 private:
  const Mixer& policy() const override { return mixer_; }

  typename Residual::template With<Norm> flow_;
  Mixer mixer_;
  Ffn ffn_;
};

template <class... Parts>
class BlockLayer<Branches<Parts...>> final : public KeeperOf<Layer, Chain<Parts...>> {
 public:
  explicit BlockLayer(const Loader& loader) : parts_(loader) {}

  std::string composition() const override { return type_name<Branches<Parts...>>(); }
  bool keeps_nothing() const override { return StateTraits<Chain<Parts...>>::keeps_nothing; }

  void forward(Step& step, Rows x, LayerStates states) const override {
    parts_.update(step, x, this->own(step, states), /*narrow=*/true);
  }

 private:
  const Chain<Parts...>& policy() const override { return parts_; }

  Chain<Parts...> parts_;
};

/// The names of the policies, separated by commas.
template <class... Policies>
std::string type_names() {
  std::string names;
  ((names += (names.empty() ? "" : ", ") + type_name<Policies>()), ...);
  return names;
}

/// How many rows an embedding or a head makes of `rows`.
template <class P>
size_t rows_made([[maybe_unused]] const P& policy, size_t rows) {
  if constexpr (requires { policy.rows_for(rows); }) return policy.rows_for(rows);
  return rows;
}

/// A position as a part that marks whole rows.
template <class Position>
struct WholeRowPosition {
  explicit WholeRowPosition(const Loader& loader) : position(loader, loader.width()) {}
  Position position;
};

template <class Embedding, class Position, class... Parts>
using EntranceParts = PartList<Embedding, WholeRowPosition<Position>, Chain<Parts...>>;

template <class Embedding, class Position, class Prologue>
class EntranceOf;

template <class Embedding, class Position, class... Parts>
class EntranceOf<Embedding, Position, Prologue<Parts...>> final
    : public KeeperOf<Entrance, EntranceParts<Embedding, Position, Parts...>> {
  using List = EntranceParts<Embedding, Position, Parts...>;

 public:
  explicit EntranceOf(const Loader& loader) : parts_(loader) {
    if constexpr (EmbeddingPolicy<Embedding>) this->vocabulary = loader.vocabulary_size();
    if constexpr (FeatureEmbeddingPolicy<Embedding>) this->features = embedding().features();
  }

  std::string composition() const override { return type_names<Embedding, Position, Parts...>(); }
  size_t rows_for(size_t feature_rows) const override { return rows_made(embedding(), feature_rows); }

  void embed([[maybe_unused]] Step& step, [[maybe_unused]] std::span<const Token> tokens,
             [[maybe_unused]] Rows out) const override {
    if constexpr (EmbeddingPolicy<Embedding>) {
      step.timed(type_name<Embedding>, [&] { embedding().forward(step, tokens, out); });
    }
  }

  void embed([[maybe_unused]] Step& step, [[maybe_unused]] Rows input, [[maybe_unused]] Rows out,
             [[maybe_unused]] LayerState& state) const override {
    if constexpr (FeatureEmbeddingPolicy<Embedding> && Mixes<Embedding>) {
      step.timed(type_name<Embedding>, [&] { embedding().forward(step, input, out, std::get<0>(this->own(state))); });
    } else if constexpr (FeatureEmbeddingPolicy<Embedding>) {
      step.timed(type_name<Embedding>, [&] { embedding().forward(step, input, out); });
    }
  }

  void prepare(Step& step, Rows x, LayerStates states) const override {
    parts_.template part<1>().position.forward(step, x);
    parts_.template part<2>().update(step, x, List::template states_of<2>(step, this->own(step, states)));
  }

 private:
  const List& policy() const override { return parts_; }
  const Embedding& embedding() const { return parts_.template part<0>(); }

  List parts_;
};

template <class Epilogue, class Norm, class Head>
class ExitOf;

template <class... Parts, class Norm, class Head>
class ExitOf<Epilogue<Parts...>, Norm, Head> final : public KeeperOf<Exit, Head> {
  static constexpr bool has_norm = !std::same_as<Norm, None>, has_head = !std::same_as<Head, None>;

 public:
  explicit ExitOf(const Loader& loader) : epilogue_(loader), norm_(loader), head_(loader) {
    if constexpr (requires { head_.policy.outputs(); }) {
      this->outputs = head_.policy.outputs();
    } else if constexpr (has_head) {
      // A checkpoint that was saved without its own head must not have the embedding table stand in for it.
      this->outputs = loader.get<bool>("lacks_head", false) ? 0 : loader.vocabulary_size();
    }
    this->has_epilogue = sizeof...(Parts) > 0;
    this->pools = requires { head_.policy.rows_for(size_t{}); };
    this->needs_all_rows = Mixes<Head> || this->pools;
  }

  std::string composition() const override { return type_names<Parts..., Norm, Head>(); }

  void normalize(Step& step, Rows x) const override {
    epilogue_.update(step, x, {});
    if constexpr (has_norm) {
      step.run(portable<Norm>, [&] { norm_.policy.forward(step, x); });
      step.observe_policy<Norm>("norm", x);
    }
  }

  Rows logits(Step& step, Rows x, [[maybe_unused]] LayerStates states) const override {
    size_t rows = 0;
    for (const Segment& segment : step.segments()) rows += rows_made(head_.policy, segment.rows);
    const Rows out = step.scratch(rows, this->outputs);
    Input in = x;
    if constexpr (FusedNorm<Norm>) {
      epilogue_.update(step, x, {});
      in = pending(step, norm_.policy, x);
    } else {
      normalize(step, x);
    }
    if constexpr (has_head) run_part(step, head_.policy, in, out, this->own(step, states));
    return out;
  }

 private:
  const Head& policy() const override { return head_.policy; }

  Chain<Parts...> epilogue_;
  PartAt<0, std::conditional_t<has_norm, NamedNorm<"output_norm", Norm>, None>> norm_;
  PartAt<0, Head> head_;
};

}  // namespace tfx::detail
