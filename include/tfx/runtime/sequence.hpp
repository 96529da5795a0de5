#pragma once

#include "tfx/runtime/model.hpp"

namespace tfx {

/// What a model remembers of one sequence: every layer's state. A copy is an independent fork.
class Sequence {
 public:
  explicit Sequence(Model model) : model_(std::move(model)), slots_(layers().size()) { clear(); }

  const Model& model() const { return model_; }

  /// The positions that have passed through every layer.
  size_t size() const { return std::ranges::min_element(slots_, {}, &Slot::size)->size; }

  /// Goes back to `position` or, where a layer cannot, to the latest checkpoint before it or to the start.
  /// Returns the new size; feed the tokens from there on again.
  size_t rewind(size_t position) {
    position = std::min(position, size());
    while (!go_back_to(position)) {
      std::erase_if(checkpoints_, [&](const Checkpoint& kept) { return kept.position >= position; });
      position = checkpoints_.empty() ? 0 : checkpoints_.back().position;
    }
    std::erase_if(checkpoints_, [&](const Checkpoint& kept) { return kept.position > position; });
    return position;
  }

  /// Copies the states of the layers that cannot rewind, so that `rewind` can return here. At most four
  /// checkpoints are kept. A model whose layers all rewind keeps none.
  void checkpoint() {
    if (std::ranges::all_of(layers(), &detail::Layer::can_rewind)) return;
    Checkpoint fresh{size(), std::vector<std::shared_ptr<const detail::LayerState>>(slots_.size())};
    if (!checkpoints_.empty() && checkpoints_.back().position == fresh.position) return;
    for (size_t i = 0; i < slots_.size(); ++i) {
      if (!layers()[i]->can_rewind() && slots_[i].size == fresh.position) fresh.states[i] = slots_[i].state->clone();
    }
    checkpoints_.push_back(std::move(fresh));
    if (checkpoints_.size() <= max_checkpoints) return;
    // Drops the older one whose loss adds the least replay.
    const auto gap = [&](const Checkpoint& kept) {
      return kept.position - (&kept == checkpoints_.data() ? 0 : (&kept - 1)->position);
    };
    checkpoints_.erase(std::ranges::min_element(checkpoints_.begin(), checkpoints_.end() - 1, {}, gap));
  }

  void clear() {
    checkpoints_.clear();
    for (Slot& slot : slots_) slot.size = 0, slot.damaged = true;
    go_back_to(0);
  }

 private:
  friend class Engine;
  friend struct detail::SessionFile;

  static constexpr size_t max_checkpoints = 4;

  struct Slot {
    Slot() = default;
    Slot(const Slot& other) : state(other.state->clone()), size(other.size), damaged(other.damaged) {}
    Slot(Slot&&) = default;
    Slot& operator=(const Slot& other) { return *this = Slot(other); }
    Slot& operator=(Slot&&) = default;
    ~Slot() = default;

    std::unique_ptr<detail::LayerState> state;
    size_t size = 0;
    bool damaged = false;  // a step failed after it may have changed the state
  };

  struct Checkpoint {
    size_t position;
    std::vector<std::shared_ptr<const detail::LayerState>> states;
  };

  const std::vector<std::unique_ptr<const detail::Layer>>& layers() const { return model_.data_->network.layers; }

  bool go_back_to(size_t position) {
    const auto kept = std::ranges::find(checkpoints_, position, &Checkpoint::position);
    for (size_t i = 0; i < slots_.size(); ++i) {
      Slot& slot = slots_[i];
      if (slot.size == position && !slot.damaged) continue;
      if (position == 0) {
        slot.state = layers()[i]->make_state();
      } else if (kept != checkpoints_.end() && kept->states[i]) {
        slot.state = kept->states[i]->clone();
      } else if (!layers()[i]->rewind(*slot.state, position)) {
        return false;
      }
      slot.size = position;
      slot.damaged = false;
    }
    return true;
  }

  Model model_;
  std::vector<Slot> slots_;
  std::vector<Checkpoint> checkpoints_;  // oldest first
};

}  // namespace tfx
