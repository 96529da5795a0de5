#pragma once

#include "tfx/runtime/engine/sequence.hpp"
#include "tfx/runtime/engine/sequence_state.hpp"

namespace tfx {

TFX_INLINE Sequence::Sequence(const Model& model) {
  const auto& downstream = detail::data_of(model).downstream;
  state_ = downstream ? downstream->make_sequence(model) : std::make_unique<detail::SequenceState>(model);
}

TFX_INLINE Sequence::Sequence(const Sequence& other) : state_(other.state_->clone()) {}

TFX_INLINE Sequence& Sequence::operator=(const Sequence& other) {
  if (this != &other) state_ = other.state_->clone();
  return *this;
}

TFX_INLINE Sequence::Sequence(Sequence&& other) noexcept = default;
TFX_INLINE Sequence& Sequence::operator=(Sequence&& other) noexcept = default;
TFX_INLINE Sequence::~Sequence() = default;

TFX_INLINE const Model& Sequence::model() const { return state_->model; }

TFX_INLINE size_t Sequence::size() const { return state_->size(); }

TFX_INLINE bool Sequence::suits(size_t length) const {
  return state_->slots[0].suits(length > model().info().longest_short);
}

TFX_INLINE size_t Sequence::rewind(size_t position) {
  return state_->rewind(model().info().causal || position >= size() ? position : 0);
}

TFX_INLINE void Sequence::checkpoint() { state_->checkpoint(/*lasting=*/false); }

TFX_INLINE void Sequence::clear() {
  state_->snapshots.clear();
  for (detail::SequenceState::Slot& slot : state_->slots) slot.size = 0, slot.damaged = true;
  state_->rewind(0);
}

}  // namespace tfx
