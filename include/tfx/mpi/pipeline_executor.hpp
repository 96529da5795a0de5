#pragma once

#include <deque>

#include "tfx/mpi/pipeline_sequence.hpp"
#include "tfx/runtime/adapter.hpp"
#include "tfx/runtime/engine/executor.hpp"
#include "tfx/runtime/engine/inset_coordinates.hpp"
#include "tfx/runtime/engine/sequence.hpp"
#include "tfx/runtime/engine/sequence_state.hpp"

namespace tfx::detail {

/// The executor on rank 0 of a pipeline. It cuts each step into pieces, runs its own layers on each and sends it on, so
/// that the next rank can start on one piece while this rank computes the one after.
class PipelineExecutor final : public Executor {
 public:
  /// The whole model has this many `layers`, and a piece has about `chunk` rows.
  PipelineExecutor(std::unique_ptr<Executor> own_layers, std::span<const ScaledAdapter> adapters,
                   std::shared_ptr<OrderChannel> channel, size_t layers, size_t chunk)
      : own_layers_(std::move(own_layers)), remote_(std::move(channel)), layers_(layers), chunk_(chunk) {
    // It keeps one more than may be under way, as a step's embeddings may be the rows that the last one returned.
    for (size_t i = 0; i <= capacity(); ++i) steps_.emplace_back(*remote_.channel());
    std::vector<Order::Scaled> scaled;
    for (const auto& [adapter, scale] : adapters) scaled.push_back({adapter->remote->id, scale});
    remote_.ask(Order::Kind::open, 0, std::as_bytes(std::span(scaled)));
  }

  void check(std::span<const Work> batch, const StepOptions& options) const override {
    if (options.first_layer != 0 || options.end_layer < layers_) {
      throw Error(ErrorCode::unsupported, "a step of a pipeline runs all the layers");
    }
    for (const Work& work : batch) {
      if (work.coordinates.empty() && work.inputs.empty() && !has_grids(work.insets)) continue;
      throw Error(ErrorCode::unsupported,
                  "a pipeline does not pass coordinates, grids or named inputs to its later ranks");
    }
  }

  size_t capacity() const override { return remote_.channel()->ranks(); }

  void start(std::span<const Work> batch, const StepOptions& options) override {
    PendingStep& step = steps_[started_ % steps_.size()];
    step.inbox.renew();
    step.stop = options.stop;
    step.outputs = 0;
    size_t left = 0;
    for (const Work& work : batch) left += rows_of(work), step.outputs += work.outputs;

    // The pieces are equal, because a few rows left over would cost a pass over the weights of their own.
    const size_t piece_rows = ceil_div(left, std::max<size_t>(1, (left + chunk_ / 2) / chunk_));
    for (Cursor cursor{batch}; left > 0; left -= std::min(left, piece_rows)) {
      cut(cursor, std::min(left, piece_rows));
      remote_.channel()->await_room(options.stop);
      own_layers_->start(piece_, options);
      const Rows stream = own_layers_->finish();
      const uint64_t order = remote_.channel()->post(
          {{.kind = Order::Kind::step, .subject = remote_.id, .value = options.hidden_states ? 1U : 0U},
           std::as_bytes(std::span(stream.data, stream.count * stream.width)),
           shares_},
          step.outputs > 0 ? &step.inbox : nullptr);
      for (size_t i = 0; i < piece_.size(); ++i)
        sequence_of(piece_[i]).expect(shares_[i].position + shares_[i].rows, order);
    }
    ++started_;
  }

  /// A step without outputs is not waited for. If it fails, so does the next step of its sequences.
  Rows finish() override {
    PendingStep& step = steps_[finished_++ % steps_.size()];
    if (step.outputs == 0) return {};
    step.inbox.wait(step.stop);
    Bytes& rows = step.inbox.payload;
    const size_t width = rows.size() / sizeof(float) / step.outputs;
    return {reinterpret_cast<float*>(rows.data()), step.outputs, width, width};
  }

 private:
  struct PendingStep {
    explicit PendingStep(OrderChannel& channel) : inbox(channel) {}

    OrderChannel::Inbox inbox;
    std::stop_token stop;
    size_t outputs = 0;
  };

  /// A place among the rows of a batch.
  struct Cursor {
    std::span<const Work> rest;
    size_t row = 0;  ///< This counts within the first of them.
  };

  static size_t width_of(const Work& work) { return work.sequence->model().info().width; }
  static size_t rows_of(const Work& work) { return work.tokens.size() + work.embeddings.size() / width_of(work); }
  static PipelineSequence& sequence_of(const Work& work) {
    return static_cast<PipelineSequence&>(state_of(*work.sequence));
  }

  /// Makes the next `count` rows the piece. This rank has to return them all, whatever the caller wants of the last.
  void cut(Cursor& cursor, size_t count) {
    piece_.clear();
    shares_.clear();
    while (count > 0) {
      Work part = cursor.rest.front();
      const size_t all = rows_of(part), rows = std::min(count, all - cursor.row), after = all - cursor.row - rows;
      part.length = std::max(part.length, part.sequence->size() + rows + after);
      shares_.push_back({sequence_of(part).id(), part.sequence->size(), part.length, static_cast<uint32_t>(rows),
                         static_cast<uint32_t>(std::min(rows, part.outputs - std::min(part.outputs, after)))});
      if (part.tokens.empty()) {
        part.embeddings = part.embeddings.subspan(cursor.row * width_of(part), rows * width_of(part));
      } else {
        part.tokens = part.tokens.subspan(cursor.row, rows);
      }
      part.outputs = rows;
      piece_.push_back(part);
      count -= rows;
      cursor = after > 0 ? Cursor{cursor.rest, cursor.row + rows} : Cursor{cursor.rest.subspan(1)};
    }
  }

  std::unique_ptr<Executor> own_layers_;
  RemoteObject remote_;
  size_t layers_, chunk_;
  std::deque<PendingStep> steps_;  // They are used in turn.
  size_t started_ = 0, finished_ = 0;
  std::vector<Work> piece_;
  std::vector<Order::Share> shares_;
};

}  // namespace tfx::detail
