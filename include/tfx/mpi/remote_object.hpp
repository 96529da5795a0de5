#pragma once

#include "tfx/mpi/order_channel.hpp"
#include "tfx/runtime/engine/downstream.hpp"

namespace tfx::detail {

/// Rank 0's handle of a sequence, an engine or an adapter that each later rank holds. It is the subject of its orders.
class RemoteObject final : public Remote {
 public:
  explicit RemoteObject(std::shared_ptr<OrderChannel> channel) : channel_(std::move(channel)) {
    id = channel_->new_id();
  }
  ~RemoteObject() override {
    try {
      drop();
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): then the object lasts as long as the model
    }
  }

  const std::shared_ptr<OrderChannel>& channel() const { return channel_; }

  /// Whether the other ranks have heard of it.
  bool is_known() const { return known_; }
  /// Notes that an order with another subject has named it.
  void mark_known() { known_ = true; }

  OrderChannel::Answer ask(Order::Kind kind, uint64_t value, std::span<const std::byte> payload = {}) {
    known_ = true;
    return channel_->ask({{.kind = kind, .subject = id, .value = value}, payload});
  }

  uint64_t post(Order::Kind kind, uint64_t value = 0) {
    known_ = true;
    return channel_->post({{.kind = kind, .subject = id, .value = value}});
  }

  void drop() {
    if (known_) post(Order::Kind::drop);
    known_ = false;
  }

 private:
  std::shared_ptr<OrderChannel> channel_;
  bool known_ = false;
};

}  // namespace tfx::detail
