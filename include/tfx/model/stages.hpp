#pragma once

// Compositions without choices, as the parts of a `Network`.

#include "tfx/model/family.hpp"
#include "tfx/model/network.hpp"
#include "tfx/policy/mixer.hpp"
#include "tfx/policy/norm.hpp"

namespace tfx::detail {

template <class State>
struct StateHolder final : LayerState {
  explicit StateHolder(State initial) : state(std::move(initial)) {}
  std::unique_ptr<LayerState> clone() const override { return std::make_unique<StateHolder>(state); }

  State state;
};

template <class Composition>
class BlockLayer;

template <class Norm, class Mixer, class Ffn, class Residual>
class BlockLayer<Block<Norm, Mixer, Ffn, Residual>> final : public Layer {
 public:
  explicit BlockLayer(const Loader& loader) : flow_(loader), mixer_(loader), ffn_(loader) {}

  std::string composition() const override { return type_name<Block<Norm, Mixer, Ffn, Residual>>(); }

  std::unique_ptr<LayerState> make_state() const override {
    return std::make_unique<StateHolder<State>>(mixer_.make_state());
  }

  size_t state_bytes([[maybe_unused]] size_t tokens) const override {
    if constexpr (requires { mixer_.state_bytes(tokens); }) return mixer_.state_bytes(tokens);
    return 0;
  }

  bool can_rewind() const override { return rewinds; }

  bool rewind([[maybe_unused]] LayerState& state, [[maybe_unused]] size_t position) const override {
    if constexpr (rewinds) return mixer_.rewind(typed(state), position);
    return false;
  }

  bool can_archive() const override { return archives; }

  void archive([[maybe_unused]] LayerState& state, [[maybe_unused]] Archive& archive) const override {
    if constexpr (archives) mixer_.archive(typed(state), archive);
  }

  void forward(Step& step, Rows x, std::span<LayerState* const> states) const override {
    const auto own = step.scratch<State*>(states.size());
    for (size_t i = 0; i < own.size(); ++i) own[i] = &typed(*states[i]);
    step.run(portable<Residual> && portable<Norm>,
             [&] { flow_.forward(step, x, BoundMixer<Mixer>{&mixer_, own}, ffn_); });
  }

 private:
  using State = typename Mixer::State;
  static constexpr bool rewinds = requires(const Mixer& mixer, State& state) { mixer.rewind(state, size_t{}); };
  static constexpr bool archives =
      requires(const Mixer& mixer, State& state, Archive& archive) { mixer.archive(state, archive); };

  static State& typed(LayerState& state) { return static_cast<StateHolder<State>&>(state).state; }

  typename Residual::template With<Norm> flow_;
  Mixer mixer_;
  Ffn ffn_;
};

template <class Embedding, class Position>
class EntranceOf final : public Entrance {
 public:
  explicit EntranceOf(const Loader& loader) : embedding_(loader), position_(loader, loader.width()) {}

  std::string composition() const override {
    return fmt::format("{}, {}", type_name<Embedding>(), type_name<Position>());
  }

  void embed(Step& step, std::span<const Token> tokens, Rows out) const override {
    step.timed(type_name<Embedding>, [&] { embedding_.forward(step, tokens, out); });
  }
  void place(Step& step, Rows x) const override { position_.forward(step, x); }

 private:
  Embedding embedding_;
  Position position_;
};

template <class Norm, class HeadPolicy>
class ExitOf final : public Exit {
 public:
  explicit ExitOf(const Loader& loader) : norm_(loader, NormSite{"output_norm", loader.width()}), head_(loader) {}

  std::string composition() const override { return fmt::format("{}, {}", type_name<Norm>(), type_name<HeadPolicy>()); }

  void normalize(Step& step, Rows x) const override {
    step.run(portable<Norm>, [&] { norm_.forward(step, x, x); });
  }
  void logits(Step& step, Rows x, Rows out) const override {
    step.run(portable<Norm>, [&] { run_branch(step, head_, normed(step, norm_, x), out); });
  }

 private:
  Norm norm_;
  HeadPolicy head_;
};

}  // namespace tfx::detail
