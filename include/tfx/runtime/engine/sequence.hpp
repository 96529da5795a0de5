#pragma once

#include "tfx/runtime/engine/input_log.hpp"
#include "tfx/runtime/engine/model_data.hpp"
#include "tfx/runtime/model.hpp"

namespace tfx {

/// What a model remembers of one sequence: every layer's state. A copy is an independent fork.
class Sequence {
 public:
  explicit Sequence(Model model) : model_(std::move(model)), slots_(layers().size()) {
    clear();
    if (const auto& downstream = model_.data_->downstream) later_.state = downstream->make_sequence();
  }

  const Model& model() const { return model_; }

  /// The positions that have passed through every layer.
  size_t size() const { return std::ranges::min_element(slots_, {}, &Slot::size)->size; }

  /// Whether its state is that of the start of a sequence of `length` tokens. See `ModelInfo::longest_short`.
  bool suits(size_t length) const { return slots_[0].suits(length > model_.info().longest_short); }

  /// Goes back to `position` or, where a layer cannot, to the latest checkpoint before it or to the start.
  /// Returns the new size; feed the tokens from there on again. In a model that is not causal, every row has seen the
  /// later ones, so a sequence is never cut short: it goes back to the start.
  size_t rewind(size_t position) {
    if (!model_.info().causal && position < size()) position = 0;
    position = rewind_here(position);
    while (later_.state) {
      const size_t reached = later_.state->rewind(position);
      if (reached == position) break;
      position = rewind_here(reached);
    }
    return position;
  }

  /// Copies the states of the layers that cannot rewind, so that `rewind` can return here. At most four
  /// checkpoints are kept. A model whose layers all rewind keeps none.
  void checkpoint() {
    if (later_.state) later_.state->checkpoint();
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
    if (later_.state) later_.state->rewind(0);
  }

 private:
  friend class Engine;
  friend class detail::Follower;
  friend class detail::Relay;
  friend struct detail::SessionFile;

  static constexpr size_t max_checkpoints = 4;

  /// Its copy has a clone of the state.
  template <class State>
  struct Held {
    Held() = default;
    Held(const Held& other) : state(other.state ? other.state->clone() : nullptr) {}
    Held(Held&&) noexcept = default;
    Held& operator=(const Held& other) {
      if (this != &other) *this = Held(other);
      return *this;
    }
    Held& operator=(Held&&) noexcept = default;
    ~Held() = default;

    std::unique_ptr<State> state;
  };

  struct Slot : Held<detail::LayerState> {
    size_t size = 0;
    bool damaged = false;  // a step failed after it may have changed the state
    bool is_long = false;  // as the segments had it that made the state

    bool suits(bool long_sequence) const { return size == 0 || is_long == long_sequence; }
  };

  struct Checkpoint {
    size_t position;
    std::vector<std::shared_ptr<const detail::LayerState>> states;
  };

  const std::vector<std::unique_ptr<const detail::Layer>>& layers() const { return model_.data_->network.layers; }

  bool can_archive() const { return std::ranges::all_of(layers(), &detail::Layer::can_archive); }
  void save_layers(Archive& archive) const {
    for (size_t i = 0; i < slots_.size(); ++i) layers()[i]->archive(*slots_[i].state, archive);
  }
  /// Into a fresh sequence.
  void restore_layers(Archive& archive) {
    Archive::require(can_archive());
    for (size_t i = 0; i < slots_.size(); ++i) {
      layers()[i]->archive(*slots_[i].state, archive);
      slots_[i].size = archive.position();
      slots_[i].is_long = archive.position() > model_.info().longest_short;
    }
  }

  /// In this process's layers.
  size_t rewind_here(size_t position) {
    position = std::min(position, size());
    while (!go_back_to(position)) {
      std::erase_if(checkpoints_, [&](const Checkpoint& kept) { return kept.position >= position; });
      position = checkpoints_.empty() ? 0 : checkpoints_.back().position;
    }
    std::erase_if(checkpoints_, [&](const Checkpoint& kept) { return kept.position > position; });
    return position;
  }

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
  detail::InputLog inputs_;              // only if the model has a `longest_short`
  Held<detail::RemoteSequence> later_;   // on rank 0 of a pipeline
};

}  // namespace tfx
