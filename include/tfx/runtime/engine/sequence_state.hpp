#pragma once

#include "tfx/runtime/engine/input_log.hpp"
#include "tfx/runtime/engine/model_data.hpp"
#include "tfx/runtime/model.hpp"

namespace tfx::detail {

/// What a `Sequence` consists of: the states of the layers that this process holds. On rank 0 of a pipeline, a subclass
/// extends the virtual functions to the layers of the other ranks.
class SequenceState {
 public:
  static constexpr size_t max_snapshots = 4;

  /// One layer's state.
  struct Slot {
    std::unique_ptr<LayerState> state;
    size_t size = 0;
    bool damaged = false;  ///< A step failed after it may have changed the state.
    bool is_long = false;  ///< The segments that made the state were those of a long sequence.

    bool suits(bool long_sequence) const { return size == 0 || is_long == long_sequence; }
  };

  /// What `checkpoint` keeps: for each layer that cannot rewind, a copy of its state at one position.
  struct Snapshot {
    size_t position;
    std::vector<std::shared_ptr<const LayerState>> states;
    bool is_lasting = false;  ///< It does not make room for newer ones. At most one is like this.
  };

  explicit SequenceState(Model owner) : model(std::move(owner)), slots(layers().size()) {
    for (size_t i = 0; i < slots.size(); ++i) slots[i].state = layers()[i]->make_state();
  }
  SequenceState(const SequenceState& other) : model(other.model), snapshots(other.snapshots), inputs(other.inputs) {
    slots.reserve(other.slots.size());
    for (const Slot& slot : other.slots) slots.push_back({slot.state->clone(), slot.size, slot.damaged, slot.is_long});
  }
  SequenceState& operator=(const SequenceState&) = delete;
  virtual ~SequenceState() = default;

  Model model;
  std::vector<Slot> slots;
  std::vector<Snapshot> snapshots;   ///< The oldest is first.
  InputLog inputs;                   ///< It is kept only if the model has a `longest_short`.
  const Journal* journal = nullptr;  ///< It has recorded the last step, and nothing has changed the states since.

  const std::vector<std::unique_ptr<const Layer>>& layers() const { return data_of(model).network.layers; }
  size_t size() const { return std::ranges::min_element(slots, {}, &Slot::size)->size; }
  bool damaged() const { return std::ranges::any_of(slots, &Slot::damaged); }

  virtual std::unique_ptr<SequenceState> clone() const { return std::make_unique<SequenceState>(*this); }

  /// Returns the position that it has reached, which may be an earlier one.
  virtual size_t rewind(size_t position) {
    position = std::min(position, size());
    while (!go_back_to(position)) {
      std::erase_if(snapshots, [&](const Snapshot& kept) { return kept.position >= position; });
      position = snapshots.empty() ? 0 : snapshots.back().position;
    }
    std::erase_if(snapshots, [&](const Snapshot& kept) { return kept.position > position; });
    return position;
  }

  /// Goes back to a position among the last step's guesses. `undo` does so for the states that the journal has
  /// recorded.
  bool roll_back(size_t position, FunctionRef<void()> undo) {
    journal = nullptr;
    for (Slot& slot : slots) slot.damaged = true;
    undo();
    for (size_t i = 0; i < slots.size(); ++i) {
      if (!layers()[i]->roll_back(*slots[i].state, position)) return false;
      slots[i].size = position;
      slots[i].damaged = false;
    }
    std::erase_if(snapshots, [&](const Snapshot& kept) { return kept.position > position; });
    return true;
  }

  bool can_rewind() const { return std::ranges::all_of(layers(), &Layer::can_rewind); }

  virtual void checkpoint(bool lasting) {
    if (can_rewind()) return;
    lasting = lasting && std::ranges::none_of(snapshots, &Snapshot::is_lasting);
    if (!snapshots.empty() && snapshots.back().position == size()) return void(snapshots.back().is_lasting |= lasting);
    Snapshot fresh{size(), std::vector<std::shared_ptr<const LayerState>>(slots.size()), lasting};
    for (size_t i = 0; i < slots.size(); ++i) {
      if (!layers()[i]->can_rewind() && slots[i].size == fresh.position) fresh.states[i] = slots[i].state->clone();
    }
    snapshots.push_back(std::move(fresh));
    if (snapshots.size() <= max_snapshots) return;
    // The two newest stay, as a prompt has one at its end and one shortly before. Of the others, it drops the one whose
    // loss adds the least replay.
    const auto gap = [&](const Snapshot& kept) {
      return kept.is_lasting ? SIZE_MAX : kept.position - (&kept == snapshots.data() ? 0 : (&kept - 1)->position);
    };
    snapshots.erase(std::ranges::min_element(snapshots.begin(), snapshots.end() - 2, {}, gap));
  }

  bool can_archive() const { return std::ranges::all_of(layers(), &Layer::can_archive); }
  void save_layers(Archive& archive) const {
    for (size_t i = 0; i < slots.size(); ++i) layers()[i]->archive(*slots[i].state, archive);
  }
  /// The sequence must be a fresh one.
  void restore_layers(Archive& archive) {
    Archive::require(can_archive());
    for (size_t i = 0; i < slots.size(); ++i) {
      layers()[i]->archive(*slots[i].state, archive);
      slots[i].size = archive.position();
      slots[i].is_long = archive.position() > model.info().longest_short;
    }
  }

  /// Returns the fields of the layers on other ranks, as a session file has them, or nothing if one cannot be saved.
  virtual std::optional<std::vector<std::byte>> save_remote_layers() { return std::vector<std::byte>(); }
  /// `fields` may go on past the last layer's.
  virtual void restore_remote_layers(size_t /*position*/, std::span<const std::byte> /*fields*/) {}

 private:
  bool go_back_to(size_t position) {
    const auto kept = std::ranges::find(snapshots, position, &Snapshot::position);
    for (size_t i = 0; i < slots.size(); ++i) {
      Slot& slot = slots[i];
      if (slot.size == position && !slot.damaged) continue;
      journal = nullptr;
      if (position == 0) {
        slot.state = layers()[i]->make_state();
      } else if (kept != snapshots.end() && kept->states[i]) {
        slot.state = kept->states[i]->clone();
      } else if (!layers()[i]->rewind(*slot.state, position)) {
        return false;
      }
      slot.size = position;
      slot.damaged = false;
    }
    return true;
  }
};

}  // namespace tfx::detail
