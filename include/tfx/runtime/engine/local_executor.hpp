#pragma once

#include "tfx/backend/cpu/cpu_ops.hpp"
#include "tfx/backend/operations/shortlist.hpp"
#include "tfx/policy/journal.hpp"
#include "tfx/policy/profiled_ops.hpp"
#include "tfx/runtime/adapter.hpp"
#include "tfx/runtime/engine/executor.hpp"
#include "tfx/runtime/engine/sequence.hpp"
#include "tfx/runtime/engine/sequence_state.hpp"
#include "tfx/runtime/engine/step_captures.hpp"
#include "tfx/runtime/engine/step_inputs.hpp"

namespace tfx::detail {

/// The length that decides how a work's sequence is computed. See `Work::length`.
inline size_t final_length(const Work& work, size_t first_layer) {
  const SequenceState& state = state_of(*work.sequence);
  return std::max(work.length,
                  state.slots[first_layer].size + row_count(data_of(state.model).network, work, first_layer));
}

/// The executor of the layers that this process holds. It owns the backend and the scratch memory, and computes all of
/// a step in `start`.
class LocalExecutor final : public Executor {
 public:
  LocalExecutor(Model model, std::shared_ptr<ThreadPool> pool, std::vector<ScaledAdapter> adapters)
      : model_(std::move(model)), adapters_(std::move(adapters)) {
    const WeightStore& weights = data_of(model_).weights;
    ops_.push_back(make_cpu_ops(weights.kernels(), std::move(pool)));
    if (!weights.devices().empty()) {
      auto placed = make_placed_ops(std::move(ops_[0]), weights);
      placed_ = placed.get();
      ops_[0] = std::move(placed);
    }
    for (const auto& [adapter, scale] : adapters_) ops_.push_back(adapter->wrap(*ops_.back(), frame_, scale));
    profiled_ = std::make_unique<ProfiledOps>(*ops_.back(), frame_);
  }

  void start(std::span<const Work> batch, const StepOptions& options) override {
    result_ = batch.empty() ? Rows{} : step(batch, options);
  }
  Rows finish() override { return result_; }

  bool rolls_back() const override {
    const ModelData& data = data_of(model_);
    return placed_ == nullptr && !data.downstream && std::ranges::all_of(data.network.layers, &Layer::can_roll_back);
  }

  bool roll_back(Sequence& sequence, size_t position) override {
    SequenceState& state = state_of(sequence);
    if (position == state.size()) return !state.damaged();
    const size_t segment = journal_.segment_of(&state), rows = state.size() - position;
    if (state.journal != &journal_ || position > state.size() || rows > journal_.guesses(segment)) return false;
    return state.roll_back(position, [&] { journal_.roll_back(segment, rows, *ops_[0]); });
  }

 private:
  using Slot = SequenceState::Slot;

  /// Whether any input of the batch lies within `rows`.
  static bool reads_from(std::span<const Work> batch, Rows rows) {
    const auto within = [&](std::span<const float> values) {
      return !std::less{}(values.data(), rows.data) && std::less{}(values.data(), rows.data + rows.count * rows.stride);
    };
    return std::ranges::any_of(batch, [&](const Work& work) {
      return within(work.embeddings) || within(work.features) ||
             std::ranges::any_of(work.inputs, within, &NamedInput::rows);
    });
  }

  Rows step(std::span<const Work> batch, const StepOptions& options) {
    const Network& network = data_of(model_).network;
    const size_t first = options.first_layer, end = std::min(options.end_layer, network.layers.size());
    if (reads_from(batch, result_)) std::swap(scratch_, last_scratch_);
    scratch_.clear();
    const auto segments = scratch_.take<Segment>(batch.size());
    const auto outputs = scratch_.take<size_t>(batch.size());
    for (size_t i = 0, row = 0; i < batch.size(); row += segments[i++].rows) {
      const size_t rows = row_count(network, batch[i], first);
      segments[i] = {row, rows, state_of(*batch[i].sequence).slots[first].size,
                     final_length(batch[i], first) > model_.info().longest_short, batch[i].coordinates};
      outputs[i] = batch[i].outputs;
    }

    throw_if_stopped(options.stop);
    Ops* ops = options.profile != nullptr ? profiled_.get() : ops_.back().get();
    frame_ = {ops, &scratch_, segments, outputs, options.observer, options.profile, placed_};
    frame_.stop = options.stop;
    open_journal(batch, first == 0 && end == network.layers.size());
    ops_[0]->take_workload();  // Steps without a profile have left theirs.
    try {
      const Rows result = run(batch, end, options);
      for (const Work& work : batch) state_of(*work.sequence).journal = frame_.journal;
      if (options.profile != nullptr) options.profile->workload += ops_[0]->take_workload();
      return result;
    } catch (...) {
      if (placed_ != nullptr) placed_->abandon_step();
      rethrow();
    }
  }

  static Rows shortlist(Step& step, Rows logits, size_t count) {
    const Rows best = step.scratch(logits.count, 2 * count);
    step.ops().run(op::Shortlist{logits, best});
    return best;
  }

  void open_journal(std::span<const Work> batch, bool all_layers) {
    journal_.clear();
    for (const Work& work : batch) state_of(*work.sequence).journal = nullptr;
    if (!all_layers || std::ranges::all_of(batch, [](const Work& work) { return work.guesses == 0; })) return;
    if (!rolls_back()) return;
    for (const Work& work : batch) journal_.add_segment(&state_of(*work.sequence), work.guesses);
    frame_.journal = &journal_;
  }

  Rows run(std::span<const Work> batch, size_t end, const StepOptions& options) {
    const Network& network = data_of(model_).network;
    const std::span<const Segment> segments = frame_.segments;
    const size_t first = options.first_layer;
    const auto states = scratch_.take<LayerState*>((end - first) * batch.size());
    const auto for_slots = [&](const auto& visit) {
      for (size_t i = 0; i < states.size(); ++i) {
        visit(state_of(*batch[i % batch.size()].sequence).slots[first + i / batch.size()], i);
      }
    };

    const auto mark_damaged = [&] { for_slots([](Slot& slot, size_t /*i*/) { slot.damaged = true; }); };
    for_slots([&](Slot& slot, size_t i) { states[i] = slot.state.get(); });

    const auto& links = network.declared.state_links;
    const auto earlier = scratch_.take<void*>(links.size() * batch.size());
    for (size_t i = 0; i < earlier.size(); ++i) {
      const auto& [reader, source, type] = links[i / batch.size()];
      const bool here = source >= network.first_layer && reader < network.first_layer + end;
      const std::vector<Slot>& slots = state_of(*batch[i % batch.size()].sequence).slots;
      earlier[i] = here ? slots[source - network.first_layer].state->find(type) : nullptr;
    }
    frame_.earlier_states = earlier;

    Step step(frame_);
    if (placed_ != nullptr) placed_->begin_step(segments.back().first_row + segments.back().rows, end);
    const StepInputs inputs(network, frame_, batch);
    const bool enters = detail::enters(network, first);
    if (enters && network.entrance->has_state()) mark_damaged();
    Rows x = enters ? inputs.enter(states.first(batch.size())) : inputs.resume();
    if (placed_ != nullptr) placed_->hide();
    mark_damaged();
    const StepCaptures captures(network, frame_, batch);
    x = network.run_layers(frame_, x, first, end, states, [&](size_t layer, Rows in) { captures.take(layer, in); });
    x = captures.finish(x);
    if (end < network.layers.size() || !network.exit) {
      x = inputs.suspend(x);
    } else if (options.hidden_states) {
      network.exit->normalize(step, x);
    } else {
      x = network.exit->logits(step, x, states.last(batch.size()));
      if (options.shortlist > 0) x = shortlist(step, x, options.shortlist);
    }
    if (placed_ != nullptr) placed_->end_step(x);
    for_slots([&](Slot& slot, size_t i) {
      slot.size += segments[i % batch.size()].rows;
      slot.is_long = segments[i % batch.size()].is_long;
      slot.damaged = false;
    });
    return x;
  }

  Model model_;
  std::vector<ScaledAdapter> adapters_;
  StepFrame frame_;
  std::vector<std::unique_ptr<Ops>> ops_;  // The backend's are first, and each adapter's wrap those before them.
  PlacedOps* placed_ = nullptr;            // These are the backend's again, if the model has a device.
  std::unique_ptr<Ops> profiled_;
  Arena scratch_;
  Arena last_scratch_;  // It keeps the last step's result while this step reads it.
  Rows result_;
  Journal journal_;
};

}  // namespace tfx::detail
