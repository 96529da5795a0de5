#pragma once

#include "tfx/backend/offload/offload.hpp"
#include "tfx/core/checksum.hpp"
#include "tfx/runtime/engine/engine.hpp"
#include "tfx/runtime/engine/inset_coordinates.hpp"
#include "tfx/runtime/engine/local_executor.hpp"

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
  for (size_t free = 0; const auto& [position, count, rows, columns] : insets) {
    if (position < free || position > size || count == 0 || count > size - position || columns > INT32_MAX) {
      throw Error(ErrorCode::invalid_argument, "the inset at {} is empty, out of order or past the tokens", position);
    }
    if (!rows || rows->size() % info.width != 0 || rows->size() / info.width < count) {
      throw Error(ErrorCode::invalid_argument, "the inset at {} is not {} rows of the model's width, {}", position,
                  count, info.width);
    }
    free = position + count;
  }
}

}  // namespace detail

TFX_INLINE Engine::Engine(Model model, std::shared_ptr<ThreadPool> pool, const std::vector<Adapter>& adapters) try
    : model_(std::move(model)), settings_(detail::data_of(model_).settings) {
  std::vector<detail::ScaledAdapter> scaled;
  for (const Adapter& adapter : adapters) {
    if (adapter.model_ != model_) throw Error(ErrorCode::invalid_argument, "an adapter was loaded for another model");
    scaled.push_back({adapter.data_, adapter.scale_});
    detail::Checksum sum;
    for (const uint64_t word : {settings_, adapter.data_->identity, uint64_t{std::bit_cast<uint32_t>(adapter.scale_)}})
      sum.add(word);
    settings_ = sum.value();
  }
  if (!pool) pool = std::make_shared<ThreadPool>(0, model_.info().pinning);
  executor_ = std::make_unique<detail::LocalExecutor>(model_, std::move(pool), scaled);
  if (const auto& downstream = detail::data_of(model_).downstream) {
    executor_ = downstream->make_executor(std::move(executor_), scaled);
  }
}
TFX_CATCH_OUT_OF_MEMORY

TFX_INLINE std::span<const Work> Engine::with_counted_outputs(std::span<const Work> batch, size_t first) {
  if (std::ranges::count(batch, all_rows, &Work::outputs) == 0) return batch;
  counted_.assign(batch.begin(), batch.end());
  for (Work& work : counted_) {
    if (work.outputs == all_rows) work.outputs = detail::row_count(detail::data_of(model_).network, work, first);
  }
  return counted_;
}

/// The batch must have been checked.
TFX_INLINE std::span<const Work> Engine::with_grid_coordinates(std::span<const Work> batch, size_t first) {
  const auto needs_them = [](const Work& work) { return work.coordinates.empty() && detail::has_grids(work.insets); };
  if (std::ranges::none_of(batch, needs_them)) return batch;
  const detail::Network& network = detail::data_of(model_).network;
  if (batch.data() != counted_.data()) counted_.assign(batch.begin(), batch.end());
  size_t rows = 0;
  for (const Work& work : counted_) rows += detail::row_count(network, work, first);
  coordinates_.resize(rows);
  for (std::span<Coordinates> room = coordinates_; Work& work : counted_) {
    if (!needs_them(work)) continue;
    const std::span<Coordinates> own = room.first(detail::row_count(network, work, first));
    detail::place_among_grids(work.insets, detail::state_of(*work.sequence).slots[first].size, own);
    work.coordinates = own;
    room = room.subspan(own.size());
  }
  return counted_;
}

/// The step must have a layer.
TFX_INLINE void Engine::check(std::span<const Work> batch, size_t index, const StepOptions& options) const {
  const Work& work = batch[index];
  const ModelInfo& info = model_.info();
  const detail::Network& network = detail::data_of(model_).network;
  const size_t first = options.first_layer, end = std::min(options.end_layer, network.layers.size());
  const detail::WorkCheck check(network, work, index);
  check.require(work.sequence != nullptr && work.sequence->model() == model_, "it needs a sequence of this model");
  check.require(std::ranges::count(batch.first(index), work.sequence, &Work::sequence) == 0,
                "its sequence is in the step twice");
  const size_t rows = check.rows(info, first);
  check.require(work.guesses == 0 || work.guesses < work.outputs, "it must have fewer guesses than outputs");

  const auto& slots = detail::state_of(*work.sequence).slots;
  const size_t position = slots[first].size;
  for (size_t layer = first; layer < end; ++layer) {
    check.require(!slots[layer].damaged, "its sequence must be rewound after a failed step");
    check.require(slots[layer].size == position, "its sequence is at different positions in these layers");
  }
  for (const auto& [reader, source, type] : network.declared.state_links) {
    const size_t begin = network.first_layer + first;
    if (reader < begin || reader >= network.first_layer + end || source >= begin) continue;
    const auto& read = slots[source - network.first_layer];
    check.require(!read.damaged && read.size == position + rows,
                  "layer {} reads the state of layer {}, which must have just run these rows", reader, source);
  }

  detail::check_tokens(info, position + rows - work.tokens.size(), work.tokens);
  detail::check_insets(info, info.context, work.insets);
  if (!info.causal) check.whole_sequence(position, rows);
  check.named_inputs(position, rows);
  check.capture(rows, network.entrance && network.exit && end - first == network.layers.size());
  if (end == network.layers.size() && network.exit) check.results(*network.exit, rows, options.hidden_states);
}

/// Gives each sequence the state that suits its new length, and logs the inputs that the next change will need.
TFX_INLINE void Engine::follow_lengths(std::span<const Work> batch, const StepOptions& options) {
  const ModelInfo& info = model_.info();
  const size_t layers = detail::data_of(model_).network.layers.size();
  const size_t first = options.first_layer, end = std::min(options.end_layer, layers);
  if (info.longest_short == SIZE_MAX) return;
  const auto suits = [&](const Work& work) {
    return detail::state_of(*work.sequence).slots[first].suits(detail::final_length(work, first) > info.longest_short);
  };
  for (size_t i = 0; i < batch.size(); ++i) {
    const bool replays =
        end - first == layers && under_way_ == 0 && detail::state_of(*batch[i].sequence).inputs.is_complete();
    if (suits(batch[i]) || replays) continue;
    throw Error(ErrorCode::invalid_argument,
                "work {} of the step: its sequence crosses the length {}, and this step cannot compute it again; give "
                "its whole `length` from its first step on",
                i, info.longest_short);
  }
  if (first > 0 || !detail::data_of(model_).network.entrance) return;
  for (const Work& work : batch) {
    if (!suits(work)) compute_again(*work.sequence, detail::final_length(work, 0), options);
    detail::InputLog& log = detail::state_of(*work.sequence).inputs;
    const size_t position = detail::state_of(*work.sequence).slots[0].size;
    log.note_omission(position, !work.features.empty() || !work.coordinates.empty() || !work.inputs.empty());
    if (!log.is_complete()) continue;
    work.tokens.empty() ? log.write(position, work.embeddings, info.width, info.longest_short)
                        : log.write(position, work.tokens, work.insets, info.width, info.longest_short);
  }
}

/// It works on a fresh sequence, so that a failure changes nothing.
TFX_INLINE void Engine::compute_again(Sequence& sequence, size_t length, const StepOptions& options) {
  Sequence fresh(model_);
  const detail::InputLog& log = detail::state_of(sequence).inputs;
  for (auto rest = std::span(log.tokens).first(sequence.size()); !rest.empty();) {
    const Work work{&fresh, rest.first(std::min(rest.size(), model_.info().plan.batch)), {}, 0, log.insets, length};
    executor_->start({&work, 1},
                     {.hidden_states = options.hidden_states, .profile = options.profile, .stop = options.stop});
    executor_->finish();
    rest = rest.subspan(work.tokens.size());
  }
  detail::state_of(fresh).inputs = std::move(detail::state_of(sequence).inputs);
  sequence = std::move(fresh);
}

TFX_INLINE void Engine::start(std::span<const Work> batch, const StepOptions& options) try {
  if (under_way_ == executor_->capacity()) {
    throw Error(ErrorCode::invalid_argument, "a step is under way for each rank; finish one first");
  }
  executor_->check(batch, options);
  const size_t first = options.first_layer,
               end = std::min(options.end_layer, detail::data_of(model_).network.layers.size());
  if (first >= end) {
    throw Error(ErrorCode::invalid_argument, "the step has no layers: it starts at {} and ends at {}", first, end);
  }
  const ModelInfo& info = model_.info();
  const bool gives_logits = detail::data_of(model_).network.exit && end == info.layers.size() &&
                            !options.hidden_states && info.ranks.size() == 1;
  if (options.shortlist > (gives_logits ? std::min(op::Shortlist::longest, info.vocabulary) : 0)) {
    throw Error(ErrorCode::invalid_argument, "this step cannot give a shortlist of {} logits", options.shortlist);
  }
  batch = with_counted_outputs(batch, first);
  for (size_t i = 0; i < batch.size(); ++i) check(batch, i, options);
  batch = with_grid_coordinates(batch, first);
  follow_lengths(batch, options);
  executor_->start(batch, options);
  ++under_way_;
}
TFX_CATCH_OUT_OF_MEMORY

TFX_INLINE Rows Engine::finish() {
  if (under_way_ == 0) throw Error(ErrorCode::invalid_argument, "no step is under way");
  --under_way_;
  return executor_->finish();
}

TFX_INLINE bool Engine::roll_back(Sequence& sequence, size_t position) try {
  return executor_->roll_back(sequence, position);
}
TFX_CATCH_OUT_OF_MEMORY

TFX_INLINE Rows Engine::step(std::span<const Work> batch, const StepOptions& options) {
  if (under_way_ > 0) throw Error(ErrorCode::invalid_argument, "another step is under way; finish it first");
  start(batch, options);
  return finish();
}

}  // namespace tfx
