#pragma once

#include "tfx/mpi/outline.hpp"
#include "tfx/mpi/pipeline_executor.hpp"

namespace tfx::detail {

/// Rank 0's side of a pipeline. It makes the objects whose orders each `Follower` carries out.
class Leader final : public Downstream {
 public:
  Leader(std::shared_ptr<Ring> ring, size_t layers, size_t chunk)
      : channel_(std::make_shared<OrderChannel>(std::move(ring))), layers_(layers), chunk_(chunk) {}

  std::unique_ptr<SequenceState> make_sequence(const Model& model) override {
    return std::make_unique<PipelineSequence>(model, channel_);
  }

  std::unique_ptr<Executor> make_executor(std::unique_ptr<Executor> own_layers,
                                          std::span<const ScaledAdapter> adapters) override {
    return std::make_unique<PipelineExecutor>(std::move(own_layers), adapters, channel_, layers_, chunk_);
  }

  std::unique_ptr<Remote> load_adapter(const Checkpoint& file) override {
    auto adapter = std::make_unique<RemoteObject>(channel_);
    adapter->ask(Order::Kind::load_adapter, 0, pack_outline(file.metadata, file, [](const Tensor&) { return true; }));
    return adapter;
  }

  size_t state_bytes(size_t tokens) override {
    return channel_->ask({{.kind = Order::Kind::measure, .subject = tokens}}).value;
  }

 private:
  std::shared_ptr<OrderChannel> channel_;
  size_t layers_, chunk_;
};

}  // namespace tfx::detail
