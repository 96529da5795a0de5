#pragma once

#include "tfx/runtime/engine/sequence_state.hpp"

namespace tfx {

class Sequence;

namespace detail {
inline SequenceState& state_of(const Sequence& sequence);
}

/// What a model remembers of one sequence: every layer's state. A copy is an independent fork.
class Sequence {
 public:
  explicit Sequence(const Model& model) {
    const auto& downstream = detail::data_of(model).downstream;
    state_ = downstream ? downstream->make_sequence(model) : std::make_unique<detail::SequenceState>(model);
  }
  Sequence(const Sequence& other) : state_(other.state_->clone()) {}
  Sequence(Sequence&&) noexcept = default;
  Sequence& operator=(const Sequence& other) {
    if (this != &other) state_ = other.state_->clone();
    return *this;
  }
  Sequence& operator=(Sequence&&) noexcept = default;
  ~Sequence() = default;

  const Model& model() const { return state_->model; }

  /// The number of positions that have passed through every layer.
  size_t size() const { return state_->size(); }

  /// Whether its state is that of the start of a sequence of `length` tokens. See `ModelInfo::longest_short`.
  bool suits(size_t length) const { return state_->slots[0].suits(length > model().info().longest_short); }

  /// Goes back to `position` or, where a layer cannot, to the latest checkpoint before it or to the start.
  /// Returns the new size; feed the tokens from there on again. In a model that is not causal, every row has seen the
  /// later ones, so a sequence is never cut short: it goes back to the start.
  size_t rewind(size_t position) { return state_->rewind(model().info().causal || position >= size() ? position : 0); }

  /// Copies the states of the layers that cannot rewind, so that `rewind` can return here. At most four
  /// checkpoints are kept. A model whose layers all rewind keeps none.
  void checkpoint() { state_->checkpoint(); }

  void clear() {
    state_->snapshots.clear();
    for (detail::SequenceState::Slot& slot : state_->slots) slot.size = 0, slot.damaged = true;
    state_->rewind(0);
  }

 private:
  friend detail::SequenceState& detail::state_of(const Sequence& sequence);

  std::unique_ptr<detail::SequenceState> state_;
};

inline detail::SequenceState& detail::state_of(const Sequence& sequence) { return *sequence.state_; }

}  // namespace tfx
