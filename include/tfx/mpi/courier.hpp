#pragma once

#include <algorithm>
#include <memory>

#include "tfx/core/control.hpp"
#include "tfx/mpi/order.hpp"
#include "tfx/mpi/ring.hpp"

namespace tfx::detail {

/// On rank 0: sends orders round the ring, and hands each answer to whoever waits for it. Any thread may call it.
class Courier : NonCopyable {
 public:
  /// Collects the answers to some orders. Those that come after it has ended or been renewed are dropped.
  class Claim : NonCopyable {
   public:
    explicit Claim(Courier& courier) : courier_(&courier) {
      renew();
      const std::scoped_lock lock(courier_->mutex_);
      courier_->claims_.push_back(this);
    }
    ~Claim() override {
      const std::scoped_lock lock(courier_->mutex_);
      std::erase(courier_->claims_, this);
    }

    void renew() {
      const std::scoped_lock lock(courier_->mutex_);
      ticket_ = courier_->new_id();
      awaited_ = 0;
      failure_.reset();
      payload.clear();
    }

    /// Throws what the first failed order met with.
    void wait(const std::stop_token& stop = {}) {
      courier_->await([&] { return awaited_ == 0; }, stop);
      if (failure_) throw Error(*failure_);
    }

    // To be read after `wait`.
    uint64_t value = 0;  ///< the last answer's
    Bytes payload;       ///< all the answers', in order

   private:
    friend class Courier;

    Courier* courier_;
    uint64_t ticket_ = 0;
    size_t awaited_ = 0;
    std::optional<Error> failure_;
  };

  struct Answer {
    uint64_t value;
    Bytes payload;
  };

  explicit Courier(std::shared_ptr<Ring> ring) : ring_(std::move(ring)) {}

  size_t ranks() const { return ring_->size(); }
  uint64_t new_id() { return ++last_id_; }

  /// Does not wait. Returns the order's number, which counts from 1.
  uint64_t post(Order order, Claim* claim = nullptr) {
    const std::scoped_lock lock(mutex_);
    if (claim != nullptr) order.header.ticket = claim->ticket_;
    order.pack(outgoing_);
    ring_->send(outgoing_);
    if (claim != nullptr) ++claim->awaited_;
    if (order.header.kind == Order::Kind::step) ++steps_out_;
    return ++posted_;
  }

  Answer ask(const Order& order) {
    Claim claim(*this);
    post(order, &claim);
    claim.wait();
    return {claim.value, std::move(claim.payload)};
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
    const auto found = std::ranges::find(claims_, answer.header.ticket, &Claim::ticket_);
    if (found == claims_.end()) return;
    Claim& claim = **found;
    --claim.awaited_;
    if (claim.failure_) return;
    try {
      if (answer.header.failed != 0) throw unpack_error(answer.payload);
      claim.value = answer.header.value;
      claim.payload.insert(claim.payload.end(), answer.payload.begin(), answer.payload.end());
    } catch (...) {  // The claim may be another thread's.
      claim.failure_ = current_error();
    }
  }

  const std::shared_ptr<Ring> ring_;
  std::atomic<uint64_t> last_id_ = 0, returned_ = 0, failures_ = 0;

  std::mutex mutex_;
  std::vector<Claim*> claims_;
  Bytes outgoing_, incoming_;
  uint64_t posted_ = 0;
  size_t steps_out_ = 0;
};

}  // namespace tfx::detail
