#pragma once

#include "tfx/mpi/remote_object.hpp"
#include "tfx/runtime/engine/sequence_state.hpp"

namespace tfx::detail {

/// A sequence on rank 0 of a pipeline: the states of its own layers, and a handle of those on the later ranks.
class PipelineSequence final : public SequenceState {
 public:
  PipelineSequence(const Model& owner, std::shared_ptr<OrderChannel> channel)
      : SequenceState(owner), remote_(std::move(channel)) {}
  PipelineSequence(const PipelineSequence& other)
      : SequenceState(other), remote_(other.remote_.channel()), failures_seen_(other.failures_seen_) {
    if (other.remote_.is_known()) expect(other.remote_size_, remote_.post(Order::Kind::fork, other.id()));
  }
  PipelineSequence& operator=(const PipelineSequence&) = delete;
  ~PipelineSequence() override = default;

  uint64_t id() const { return remote_.id; }

  /// Notes that this order, unless it fails, leaves the sequence with this size on every rank.
  void expect(std::optional<size_t> remote_size, uint64_t order) {
    remote_.mark_known();
    remote_size_ = remote_size;
    last_order_ = order;
  }

  std::unique_ptr<SequenceState> clone() const override { return std::make_unique<PipelineSequence>(*this); }

  /// Any rank may have to go back further than the others, so they all try again until they agree.
  size_t rewind(size_t position) override {
    while (true) {
      const size_t here = SequenceState::rewind(position);
      position = rewind_remote(here);
      if (position == here) return position;
    }
  }

  void checkpoint(bool lasting) override {
    if (remote_.is_known()) remote_.post(Order::Kind::checkpoint, lasting ? 1 : 0);
    SequenceState::checkpoint(lasting);
  }

  std::optional<Bytes> save_remote_layers() override {
    if (!remote_size_) return std::nullopt;
    OrderChannel::Answer answer = remote_.ask(Order::Kind::save, remote_.is_known() ? *remote_size_ : 0);
    return answer.value != 0 ? std::optional(std::move(answer.payload)) : std::nullopt;
  }

  void restore_remote_layers(size_t position, std::span<const std::byte> fields) override {
    remote_.ask(Order::Kind::restore, position, fields);
    remote_size_ = position;
  }

 private:
  /// Each decoded token starts with a rewind to where the sequence already is, so that case sends nothing.
  size_t rewind_remote(size_t position) {
    if (position == 0) remote_.drop();
    if (!remote_.is_known()) return 0;
    const OrderChannel& channel = *remote_.channel();
    if (remote_size_ == position && channel.returned(last_order_) && failures_seen_ == channel.failures()) {
      return position;
    }
    remote_size_.reset();
    const size_t reached = remote_.ask(Order::Kind::rewind, position).value;
    if (reached == position) remote_size_ = position;
    failures_seen_ = channel.failures();
    return reached;
  }

  RemoteObject remote_;
  std::optional<size_t> remote_size_;  // It is empty while the ranks may disagree.
  uint64_t last_order_ = 0, failures_seen_ = 0;
};

}  // namespace tfx::detail
