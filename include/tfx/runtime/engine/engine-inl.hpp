#pragma once

#include "tfx/backend/cpu/cpu_ops.hpp"
#include "tfx/backend/offload/offload.hpp"
#include "tfx/core/checksum.hpp"
#include "tfx/runtime/engine/engine.hpp"
#include "tfx/runtime/engine/step_inputs.hpp"

namespace tfx {
namespace detail {

TFX_INLINE void check_tokens(const ModelInfo& info, size_t position, std::span<const Token> tokens) {
  for (const Token token : tokens) {
    if (token < 0 || std::cmp_greater_equal(token, info.vocabulary)) {
      throw Error(ErrorCode::invalid_argument, "the token {} is out of range: the vocabulary has {}", token,
                  info.vocabulary);
    }
  }
  if (const size_t size = position + tokens.size(); size > info.context) {
    throw Error(ErrorCode::context_full, "{} tokens do not fit the context of {}", size, info.context);
  }
}

TFX_INLINE void check_insets(const ModelInfo& info, size_t size, std::span<const Inset> insets) {
  for (size_t free = 0; const auto& [position, count, rows] : insets) {
    if (position < free || position > size || count == 0 || count > size - position) {
      throw Error(ErrorCode::invalid_argument, "the inset at {} is empty, out of order or past the tokens", position);
    }
    if (!rows || rows->size() % info.width != 0 || rows->size() / info.width < count) {
      throw Error(ErrorCode::invalid_argument, "the inset at {} is not {} rows of the model's width, {}", position,
                  count, info.width);
    }
    free = position + count;
  }
}

/// Whether any input of the batch lies within `rows`.
inline bool reads_from(std::span<const Work> batch, Rows rows) {
  const auto within = [&](std::span<const float> values) {
    return !std::less{}(values.data(), rows.data) && std::less{}(values.data(), rows.data + rows.count * rows.stride);
  };
  return std::ranges::any_of(batch, [&](const Work& work) {
    return within(work.embeddings) || within(work.features) ||
           std::ranges::any_of(work.inputs, within, &NamedInput::rows);
  });
}

}  // namespace detail

TFX_INLINE Engine::Engine(Model model, std::shared_ptr<ThreadPool> pool, std::vector<Adapter> adapters) try
    : model_(std::move(model)), adapters_(std::move(adapters)), settings_(model_.data_->settings) {
  const detail::WeightStore& weights = model_.data_->weights;
  ops_.push_back(detail::make_cpu_ops(weights.kernels(), pool ? std::move(pool) : std::make_shared<ThreadPool>()));
  if (!weights.device().is_cpu()) {
    auto placed = detail::make_placed_ops(std::move(ops_[0]), std::array{&weights});
    placed_ = placed.get();
    ops_[0] = std::move(placed);
  }
  for (const Adapter& adapter : adapters_) {
    if (adapter.model_ != model_) throw Error(ErrorCode::invalid_argument, "an adapter was loaded for another model");
    ops_.push_back(adapter.data_->wrap(*ops_.back(), *frame_, adapter.scale_));
    detail::Checksum sum;
    for (const uint64_t word : {settings_, adapter.data_->identity, uint64_t{std::bit_cast<uint32_t>(adapter.scale_)}})
      sum.add(word);
    settings_ = sum.value();
  }
  if (const auto& downstream = model_.data_->downstream) {
    std::vector<detail::RemoteAdapter> theirs;
    theirs.reserve(adapters_.size());
    for (const Adapter& adapter : adapters_) theirs.push_back({adapter.data_->remote.get(), adapter.scale_});
    later_ = downstream->make_engine(theirs);
  }
}
TFX_CATCH_OUT_OF_MEMORY

TFX_INLINE std::span<const Work> Engine::with_counted_outputs(std::span<const Work> batch, size_t first) try {
  if (std::ranges::count(batch, all_rows, &Work::outputs) == 0) return batch;
  counted_.assign(batch.begin(), batch.end());
  for (Work& work : counted_) {
    if (work.outputs == all_rows) work.outputs = detail::row_count(model_.data_->network, work, first);
  }
  return counted_;
}
TFX_CATCH_OUT_OF_MEMORY

/// Returns the number of rows. The step must have a layer.
TFX_INLINE size_t Engine::check(std::span<const Work> batch, size_t index, const StepOptions& options) const {
  const Work& work = batch[index];
  const ModelInfo& info = model_.info();
  const detail::Network& network = model_.data_->network;
  const size_t first = options.first_layer, end = std::min(options.end_layer, network.layers.size());
  const detail::WorkCheck check(network, work, index);
  check.require(work.sequence != nullptr && work.sequence->model() == model_, "it needs a sequence of this model");
  check.require(std::ranges::count(batch.first(index), work.sequence, &Work::sequence) == 0,
                "its sequence is in the step twice");
  const size_t rows = check.rows(info, first);

  const std::vector<Sequence::Slot>& slots = work.sequence->slots_;
  const size_t position = slots[first].size;
  for (size_t layer = first; layer < end; ++layer) {
    check.require(!slots[layer].damaged, "its sequence must be rewound after a failed step");
    check.require(slots[layer].size == position, "its sequence is at different positions in these layers");
  }
  for (const auto& [reader, source, type] : network.declared.state_links) {
    const size_t begin = network.first_layer + first;
    if (reader < begin || reader >= network.first_layer + end || source >= begin) continue;
    const Sequence::Slot& read = slots[source - network.first_layer];
    check.require(!read.damaged && read.size == position + rows,
                  "layer {} reads the state of layer {}, which must have just run these rows", reader, source);
  }

  detail::check_tokens(info, position + rows - work.tokens.size(), work.tokens);
  detail::check_insets(info, info.context, work.insets);
  if (!info.causal) check.whole_sequence(position, rows);
  check.named_inputs(position, rows);
  if (end == network.layers.size() && network.exit) check.results(*network.exit, rows, options.hidden_states);
  return rows;
}

TFX_INLINE size_t Engine::final_length(const Work& work, size_t first) const {
  return std::max(work.length,
                  work.sequence->slots_[first].size + detail::row_count(model_.data_->network, work, first));
}

/// Gives each sequence the state that suits its new length, and logs the inputs that the next change will need.
TFX_INLINE void Engine::follow_lengths(std::span<const Work> batch, const StepOptions& options) try {
  const ModelInfo& info = model_.info();
  const size_t layers = model_.data_->network.layers.size();
  const size_t first = options.first_layer, end = std::min(options.end_layer, layers);
  if (info.longest_short == SIZE_MAX || first >= end) return;
  const auto suits = [&](const Work& work) {
    return work.sequence->slots_[first].suits(final_length(work, first) > info.longest_short);
  };
  for (size_t i = 0; i < batch.size(); ++i) {
    check(batch, i, options);
    const bool replays = end - first == layers && under_way_ == 0 && batch[i].sequence->inputs_.is_complete();
    if (suits(batch[i]) || replays) continue;
    throw Error(ErrorCode::invalid_argument,
                "work {} of the step: its sequence crosses the length {}, and this step cannot compute it again; give "
                "its whole `length` from its first step on",
                i, info.longest_short);
  }
  if (first > 0 || !model_.data_->network.entrance) return;
  for (const Work& work : batch) {
    if (!suits(work)) compute_again(*work.sequence, final_length(work, 0), options);
    detail::InputLog& log = work.sequence->inputs_;
    const size_t position = work.sequence->slots_[0].size;
    log.note_omission(position, !work.features.empty() || !work.coordinates.empty() || !work.inputs.empty());
    if (!log.is_complete()) continue;
    work.tokens.empty() ? log.write(position, work.embeddings, info.width, info.longest_short)
                        : log.write(position, work.tokens, work.insets, info.width, info.longest_short);
  }
}
TFX_CATCH_OUT_OF_MEMORY

/// It works on a fresh sequence, so that a failure changes nothing.
TFX_INLINE void Engine::compute_again(Sequence& sequence, size_t length, const StepOptions& options) {
  Sequence fresh(model_);
  const detail::InputLog& log = sequence.inputs_;
  for (auto rest = std::span(log.tokens).first(sequence.size()); !rest.empty();) {
    const Work work{&fresh, rest.first(std::min(rest.size(), model_.info().plan.batch)), {}, 0, log.insets, length};
    launch({&work, 1}, {.hidden_states = options.hidden_states, .profile = options.profile, .stop = options.stop});
    finish();
    rest = rest.subspan(work.tokens.size());
  }
  fresh.inputs_ = std::move(sequence.inputs_);
  sequence = std::move(fresh);
}

TFX_INLINE Rows Engine::run(std::span<const Work> batch, size_t end, const StepOptions& options) {
  detail::StepFrame& frame = *frame_;
  const detail::Network& network = model_.data_->network;
  const std::span<const Segment> segments = frame.segments;
  const size_t first = options.first_layer;
  const auto states = scratch_.take<detail::LayerState*>((end - first) * batch.size());
  const auto for_slots = [&](const auto& visit) {
    for (size_t i = 0; i < states.size(); ++i) {
      visit(batch[i % batch.size()].sequence->slots_[first + i / batch.size()], i);
    }
  };

  const auto mark_damaged = [&] { for_slots([](Sequence::Slot& slot, size_t /*i*/) { slot.damaged = true; }); };
  for_slots([&](Sequence::Slot& slot, size_t i) { states[i] = slot.state.get(); });

  const auto& links = network.declared.state_links;
  const auto earlier = scratch_.take<void*>(links.size() * batch.size());
  for (size_t i = 0; i < earlier.size(); ++i) {
    const auto& [reader, source, type] = links[i / batch.size()];
    const bool here = source >= network.first_layer && reader < network.first_layer + end;
    const std::vector<Sequence::Slot>& slots = batch[i % batch.size()].sequence->slots_;
    earlier[i] = here ? slots[source - network.first_layer].state->find(type) : nullptr;
  }
  frame.earlier_states = earlier;

  Step step(frame);
  if (placed_ != nullptr) placed_->begin_step(segments.back().first_row + segments.back().rows, end);
  const detail::StepInputs inputs(network, frame, batch);
  const bool enters = detail::enters(network, first);
  if (enters && network.entrance->has_state()) mark_damaged();
  Rows x = enters ? inputs.enter(states.first(batch.size())) : inputs.resume();
  if (placed_ != nullptr) placed_->hide();
  mark_damaged();
  x = network.run_layers(frame, x, first, end, states);
  if (end < network.layers.size() || !network.exit) {
    x = inputs.suspend(x);
  } else if (options.hidden_states) {
    network.exit->normalize(step, x);
  } else {
    x = network.exit->logits(step, x, states.last(batch.size()));
  }
  if (placed_ != nullptr) placed_->end_step(x);
  for_slots([&](Sequence::Slot& slot, size_t i) {
    slot.size += segments[i % batch.size()].rows;
    slot.is_long = segments[i % batch.size()].is_long;
    slot.damaged = false;
  });
  return x;
}

TFX_INLINE Rows Engine::step_here(std::span<const Work> batch, const StepOptions& options) {
  const size_t first = options.first_layer, end = std::min(options.end_layer, model_.data_->network.layers.size());
  if (first >= end) {
    throw Error(ErrorCode::invalid_argument, "the step has no layers: it starts at {} and ends at {}", first, end);
  }
  if (batch.empty()) return {};

  if (detail::reads_from(batch, result_)) std::swap(scratch_, last_scratch_);
  scratch_.clear();
  const auto segments = scratch_.take<Segment>(batch.size());
  const auto outputs = scratch_.take<size_t>(batch.size());
  for (size_t i = 0, row = 0; i < batch.size(); row += segments[i++].rows) {
    const size_t rows = check(batch, i, options);
    segments[i] = {row, rows, batch[i].sequence->slots_[first].size,
                   final_length(batch[i], first) > model_.info().longest_short, batch[i].coordinates};
    outputs[i] = batch[i].outputs;
  }

  detail::throw_if_stopped(options.stop);
  *frame_ = {ops_.back().get(), &scratch_, segments, outputs, options.observer, options.profile, placed_};
  frame_->stop = options.stop;
  ops_[0]->time_kernels(options.profile != nullptr ? &options.profile->kernels : nullptr);
  ops_[0]->take_workload();  // A step that failed has left its own.
  try {
    const Rows result = run(batch, end, options);
    if (options.profile != nullptr) options.profile->workload += ops_[0]->take_workload();
    return result;
  } catch (...) {
    if (placed_ != nullptr) placed_->abandon_step();
    detail::rethrow();
  }
}

TFX_INLINE void Engine::send_on(std::span<const Work> batch, const StepOptions& options) {
  if (options.first_layer != 0 || options.end_layer < model_.info().layers.size()) {
    throw Error(ErrorCode::unsupported, "a step of a pipeline runs all the layers");
  }
  for (size_t i = 0; i < batch.size(); ++i) {
    check(batch, i, options);
    if (batch[i].coordinates.empty() && batch[i].inputs.empty()) continue;
    throw Error(ErrorCode::unsupported, "a pipeline does not pass coordinates or named inputs to its later ranks");
  }
  later_->start(batch, options, [&](std::span<const Work> piece) { return step_here(piece, options); });
}

TFX_INLINE void Engine::start(std::span<const Work> batch, const StepOptions& options) {
  if (under_way_ == (later_ ? model_.info().ranks.size() : 1)) {
    throw Error(ErrorCode::invalid_argument, "a step is under way for each rank; finish one first");
  }
  batch = with_counted_outputs(batch, options.first_layer);
  follow_lengths(batch, options);
  launch(batch, options);
}

TFX_INLINE void Engine::launch(std::span<const Work> batch, const StepOptions& options) {
  if (later_) {
    send_on(batch, options);
  } else {
    result_ = step_here(batch, options);
  }
  ++under_way_;
}

TFX_INLINE Rows Engine::finish() {
  if (under_way_ == 0) throw Error(ErrorCode::invalid_argument, "no step is under way");
  --under_way_;
  return later_ ? later_->finish() : result_;
}

TFX_INLINE Rows Engine::step(std::span<const Work> batch, const StepOptions& options) {
  if (under_way_ > 0) throw Error(ErrorCode::invalid_argument, "another step is under way; finish it first");
  start(batch, options);
  return finish();
}

}  // namespace tfx
