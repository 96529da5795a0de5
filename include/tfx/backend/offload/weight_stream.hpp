#pragma once

#include "tfx/backend/offload/queue.hpp"
#include "tfx/backend/weight_store.hpp"

namespace tfx::detail {

/// Layer-wise prefill: while the device computes one layer, the next layer's host matrices are copied to it.
class WeightStream {
 public:
  WeightStream(DeviceQueue& queue, const WeightStore& weights) : queue_(&queue), weights_(&weights) {}

  bool active() const { return active_; }

  void begin_step(size_t rows, size_t end_layer) {
    active_ = rows >= weights_->stream_threshold();
    end_layer_ = end_layer;
    present_.layer.reset();
    coming_.layer.reset();
  }

  void begin_layer(size_t layer) {
    if (!active_) return;
    if (!coming_.layer) start(layer);
    if (coming_.layer != layer) return;
    queue_->await_transfers();
    std::swap(present_, coming_);
    start(layer + 1);
  }

  /// The matrix with its host part in the place of its device part, if that is on the device now.
  std::optional<Matrix> find(Matrix matrix) const {
    if (!present_.layer || matrix.host.count == 0) return std::nullopt;
    for (const Transfer& transfer : present_.transfers) {
      if (transfer.from.data() != matrix.host.data) continue;
      matrix.device = matrix.host;
      matrix.device.data = transfer.to;
      matrix.shards = {};
      matrix.device.owner = weights_->devices()[0].accelerator();
      return matrix;
    }
    return std::nullopt;
  }

 private:
  struct Slot {
    std::optional<size_t> layer;
    std::vector<Transfer> transfers;
    Buffer memory;
  };

  /// The first layer from `layer` on that has anything to copy.
  void start(size_t layer) {
    coming_.layer.reset();
    while (layer < end_layer_ && weights_->host_matrices(layer).empty()) ++layer;
    if (layer == end_layer_) return;
    if (coming_.memory.size() == 0) coming_.memory = Buffer(weights_->largest_host_layer(), weights_->devices()[0]);
    coming_.transfers.clear();
    std::byte* to = coming_.memory.data();
    for (const std::span<const std::byte> matrix : weights_->host_matrices(layer)) {
      coming_.transfers.push_back({matrix, to});
      to += round_up(matrix.size(), WeightStore::alignment);
    }
    queue_->start_transfers(coming_.transfers);
    coming_.layer = layer;
  }

  DeviceQueue* queue_;
  const WeightStore* weights_;
  bool active_ = false;
  size_t end_layer_ = 0;
  Slot present_, coming_;
};

}  // namespace tfx::detail
