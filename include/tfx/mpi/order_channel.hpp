#pragma once

#include <algorithm>
#include <memory>

#include "tfx/core/control.hpp"
#include "tfx/mpi/order.hpp"
#include "tfx/mpi/ring.hpp"

namespace tfx::detail {

/// Rank 0's end of the ring. It sends orders round, and hands each answer to whoever waits for it. Any thread may call
/// it.
class OrderChannel : NonCopyable {
 public:
  /// A place that collects the answers to some orders. Those that come after it has ended or been renewed are dropped.
  class Inbox : NonCopyable {
   public:
    explicit Inbox(OrderChannel& channel) : channel_(&channel) {
      renew();
      const std::scoped_lock lock(channel_->mutex_);
      channel_->inboxes_.push_back(this);
    }
    ~Inbox() override {
      const std::scoped_lock lock(channel_->mutex_);
      std::erase(channel_->inboxes_, this);
    }

    void renew() {
      const std::scoped_lock lock(channel_->mutex_);
      ticket_ = channel_->new_id();
      awaited_ = 0;
      failure_.reset();
      payload.clear();
    }

    /// Throws what the first failed order met with.
    void wait(const std::stop_token& stop = {}) {
      channel_->await([&] { return awaited_ == 0; }, stop);
      if (failure_) throw Error(*failure_);
    }

    // These are to be read after `wait`.
    uint64_t value = 0;  ///< This is the last answer's.
    Bytes payload;       ///< This is all the answers', in order.

   private:
    friend class OrderChannel;

    OrderChannel* channel_;
    uint64_t ticket_ = 0;
    size_t awaited_ = 0;
    std::optional<Error> failure_;
  };

  struct Answer {
    uint64_t value;
    Bytes payload;
  };

  explicit OrderChannel(std::shared_ptr<Ring> ring) : ring_(std::move(ring)) {}

  size_t ranks() const { return ring_->size(); }
  uint64_t new_id() { return ++last_id_; }

  /// Sends without waiting, and returns the order's number, which counts from 1.
  uint64_t post(Order order, Inbox* inbox = nullptr) {
    const std::scoped_lock lock(mutex_);
    if (inbox != nullptr) order.header.ticket = inbox->ticket_;
    order.pack(outgoing_);
    ring_->send(outgoing_);
    if (inbox != nullptr) ++inbox->awaited_;
    if (order.header.kind == Order::Kind::step) ++steps_out_;
    return ++posted_;
  }

  Answer ask(const Order& order) {
    Inbox inbox(*this);
    post(order, &inbox);
    inbox.wait();
    return {inbox.value, std::move(inbox.payload)};
  }

  /// Keeps rank 0 from running far ahead of a slower rank, which would hold all the rows in between, and would have to
  /// work through them after a cancel.
  void await_room(const std::stop_token& stop) {
    await([&] { return steps_out_ <= ranks(); }, stop);
  }

  /// Whether this order has been all the way round.
  bool returned(uint64_t number) const { return returned_ >= number; }
  /// How many orders have come back failed.
  uint64_t failures() const { return failures_; }

 private:
  void await(FunctionRef<bool()> done, const std::stop_token& stop) {
    ring_->await([&] {
      const std::scoped_lock lock(mutex_);
      Ring::Arrival arrival{};
      while ((arrival = ring_->poll(incoming_)) == Ring::Arrival::message) deliver(Order::unpack(incoming_));
      if (arrival == Ring::Arrival::end) throw Ring::deserted();
      if (done()) return true;
      throw_if_stopped(stop);
      return false;
    });
  }

  void deliver(const Order& answer) {
    if (answer.header.kind == Order::Kind::step) --steps_out_;
    if (answer.header.failed != 0) ++failures_;
    ++returned_;
    const auto found = std::ranges::find(inboxes_, answer.header.ticket, &Inbox::ticket_);
    if (found == inboxes_.end()) return;
    Inbox& inbox = **found;
    --inbox.awaited_;
    if (inbox.failure_) return;
    try {
      if (answer.header.failed != 0) throw unpack_error(answer.payload);
      inbox.value = answer.header.value;
      inbox.payload.insert(inbox.payload.end(), answer.payload.begin(), answer.payload.end());
    } catch (...) {  // The inbox may be another thread's.
      inbox.failure_ = current_error();
    }
  }

  const std::shared_ptr<Ring> ring_;
  std::atomic<uint64_t> last_id_ = 0, returned_ = 0, failures_ = 0;

  std::mutex mutex_;
  std::vector<Inbox*> inboxes_;
  Bytes outgoing_, incoming_;
  uint64_t posted_ = 0;
  size_t steps_out_ = 0;
};

}  // namespace tfx::detail
