#pragma once

#include "tfx/runtime/model.hpp"

namespace tfx {

class Sequence;

namespace detail {
class SequenceState;
inline SequenceState& state_of(const Sequence& sequence);
}  // namespace detail

/// What a model remembers of one sequence: every layer's state. A copy is an independent fork.
class Sequence {
 public:
  explicit Sequence(const Model& model);
  Sequence(const Sequence& other);
  Sequence(Sequence&& other) noexcept;
  Sequence& operator=(const Sequence& other);
  Sequence& operator=(Sequence&& other) noexcept;
  ~Sequence();

  /// The model that it was made for.
  const Model& model() const;

  /// The number of positions that have passed through every layer.
  size_t size() const;

  /// Whether its state is that of the start of a sequence of `length` tokens. See `ModelInfo::longest_short`.
  bool suits(size_t length) const;

  /// Goes back to `position` or, where a layer cannot, to the latest checkpoint before it or to the start.
  /// Returns the new size; feed the tokens from there on again. In a model that is not causal, every row has seen the
  /// later ones, so a sequence is never cut short: it goes back to the start.
  size_t rewind(size_t position);

  /// Copies the states of the layers that cannot rewind, so that `rewind` can return here. At most four
  /// checkpoints are kept. A model whose layers all rewind keeps none.
  void checkpoint();

  /// Forgets every position.
  void clear();

 private:
  friend detail::SequenceState& detail::state_of(const Sequence& sequence);

  std::unique_ptr<detail::SequenceState> state_;
};

inline detail::SequenceState& detail::state_of(const Sequence& sequence) { return *sequence.state_; }

}  // namespace tfx

#ifndef TFX_COMPILED
#include "tfx/runtime/engine/sequence-inl.hpp"
#endif
