#pragma once

#include "tfx/mpi/order.hpp"
#include "tfx/mpi/outline.hpp"
#include "tfx/mpi/ring.hpp"
#include "tfx/runtime/engine/engine.hpp"
#include "tfx/runtime/engine/sequence_state.hpp"
#include "tfx/runtime/lora.hpp"

namespace tfx::detail {

/// An archive that writes a state's fields to a message.
class PackingArchive final : public Archive {
 public:
  PackingArchive(Bytes& message, size_t position) : Archive(false, position), out_(message) {}
  size_t available() const override { return SIZE_MAX; }

 private:
  void transfer(std::span<std::byte> host) override { out_.field(host); }

  Packer out_;
};

class UnpackingArchive final : public Archive {
 public:
  UnpackingArchive(std::span<const std::byte> fields, size_t position) : Archive(true, position), in_(fields) {}
  size_t available() const override { return rest().size(); }
  std::span<const std::byte> rest() const { return in_.rest(); }

 private:
  void transfer(std::span<std::byte> host) override {
    const std::span<const std::byte> field = in_.field();
    require(field.size() == host.size());
    std::memcpy(host.data(), field.data(), field.size());
  }

  Unpacker in_;
};

/// The loop of a rank after the first. It carries out orders on this rank's layers, and passes them on.
class Follower {
 public:
  explicit Follower(Model model) : model_(std::move(model)), ring_(data_of(model_).upstream.get()) {
    if (ring_ == nullptr) {
      throw Error(ErrorCode::invalid_argument, "only the ranks of a pipeline after rank 0 have a model to follow with");
    }
  }

  void run() {
    try {
      pool_ = std::make_shared<ThreadPool>(data_of(model_).step_threads, model_.info().pinning);
      for (Bytes incoming, outgoing; ring_->receive(incoming); ring_->send(outgoing)) {
        Order order = Order::unpack(incoming);
        if (order.header.failed == 0) attempt(order);
        if (is_last()) order.shares = {};
        order.pack(outgoing);
      }
    } catch (...) {
      throw ring_->fail(on_rank(ring_->rank(), current_error()));
    }
    ring_->close();
  }

 private:
  bool is_last() const { return ring_->rank() + 1 == ring_->size(); }
  Sequence& sequence(uint64_t id) { return sequences_.try_emplace(id, model_).first->second; }

  /// An order that fails goes on as the error, and the pipeline lives.
  void attempt(Order& order) {
    try {
      carry_out(order);
    } catch (...) {
      last_failure_ = current_error();
      order.header.failed = 1;
      order.payload = result_ = pack_error(on_rank(ring_->rank(), last_failure_));
    }
  }

  /// Leaves in the order what the next rank is to get.
  void carry_out(Order& order) {
    const uint64_t subject = order.header.subject;
    uint64_t& value = order.header.value;
    result_ = Bytes();
    switch (order.header.kind) {
      case Order::Kind::step: return step(order);
      case Order::Kind::save: return save(order);
      case Order::Kind::fork: sequences_.try_emplace(subject, sequence(value)); break;
      case Order::Kind::checkpoint: checkpoint(state_of(sequence(subject)), value != 0); break;
      case Order::Kind::rewind: value = sequence(subject).rewind(value); break;
      case Order::Kind::restore: restore(order); break;
      case Order::Kind::open: open(order); break;
      case Order::Kind::load_adapter: load_adapter(order); break;
      case Order::Kind::measure: value += model_.state_bytes(subject); break;
      case Order::Kind::drop: sequences_.erase(subject), engines_.erase(subject), adapters_.erase(subject); break;
    }
    if (is_last()) order.payload = {};
  }

  /// Rank 0 does not wait for every order, so it may have gone on from a state that this rank failed to reach.
  Sequence& sequence_at(uint64_t id, size_t position) {
    Sequence& found = sequence(id);
    if (found.size() != position || state_of(found).damaged()) throw Error(last_failure_);
    return found;
  }

  static void checkpoint(SequenceState& state, bool lasting) {
    if (!state.damaged()) state.checkpoint(lasting);
  }

  void step(Order& order) {
    const size_t width = model_.info().stream_width;
    std::span<const float> rows = Unpacker::view_as<float>(order.payload);
    batch_.clear();
    for (const Order::Share& share : order.shares) {
      batch_.push_back({&sequence_at(share.sequence, share.position),
                        {},
                        rows.first(share.rows * width),
                        is_last() ? share.outputs : share.rows,
                        {},
                        share.length});
      rows = rows.subspan(share.rows * width);
    }
    const Rows result = engines_.at(order.header.subject)
                            .step(batch_, {.hidden_states = order.header.value != 0, .stop = ring_->trouble()});
    order.payload = std::as_bytes(std::span(result.data, result.count * result.width));
  }

  void save(Order& order) {
    uint64_t& position = order.header.value;
    if (position == 0 || !state_of(sequence(order.header.subject)).can_archive()) {
      position = 0;
    } else {
      result_.assign(order.payload.begin(), order.payload.end());
      PackingArchive archive(result_, position);
      state_of(sequence_at(order.header.subject, position)).save_layers(archive);
    }
    order.payload = result_;
  }

  void restore(Order& order) {
    UnpackingArchive archive(order.payload, order.header.value);
    state_of(sequence(order.header.subject)).restore_layers(archive);
    order.payload = archive.rest();
  }

  void open(const Order& order) {
    std::vector<Adapter> adapters;
    for (const auto& [id, scale] : Unpacker::view_as<Order::Scaled>(order.payload)) {
      adapters.push_back(adapters_.at(id).scaled(static_cast<float>(scale)));
    }
    engines_.try_emplace(order.header.subject, model_, pool_, adapters);
  }

  void load_adapter(const Order& order) {
    Outline sent = unpack_outline(order.payload);
    adapters_.try_emplace(order.header.subject, make_adapter(model_, std::move(sent.view)));
  }

  Model model_;
  Ring* ring_;
  std::shared_ptr<ThreadPool> pool_;
  std::map<uint64_t, Sequence> sequences_;
  std::map<uint64_t, Adapter> adapters_;
  std::map<uint64_t, Engine> engines_;
  std::vector<Work> batch_;
  Bytes result_;  // This is the payload of the order in hand, if it was made here.
  Error last_failure_{ErrorCode::invalid_argument, "a sequence must be rewound after a failed step"};
};

}  // namespace tfx::detail
