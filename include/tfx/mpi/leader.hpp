#pragma once

// Rank 0's stand-ins for the sequences, engines and adapters of the later ranks.

#include <deque>

#include "tfx/mpi/courier.hpp"
#include "tfx/mpi/outline.hpp"
#include "tfx/runtime/engine/engine.hpp"

namespace tfx::detail {

template <class Interface>
class Proxy : public Interface {
 public:
  explicit Proxy(std::shared_ptr<Courier> courier) : courier_(std::move(courier)) { this->id = courier_->new_id(); }
  ~Proxy() override {
    try {
      drop();
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): then the object lasts as long as the model
    }
  }

  Courier::Answer ask(Order::Kind kind, uint64_t value, std::span<const std::byte> payload = {}) {
    known_ = true;
    return courier_->ask({{.kind = kind, .subject = this->id, .value = value}, payload});
  }

 protected:
  uint64_t post(Order::Kind kind, uint64_t value = 0) {
    known_ = true;
    return courier_->post({{.kind = kind, .subject = this->id, .value = value}});
  }
  void drop() {
    if (known_) post(Order::Kind::drop);
    known_ = false;
  }

  const std::shared_ptr<Courier> courier_;
  bool known_ = false;  ///< to the other ranks
};

class SequenceProxy final : public Proxy<RemoteSequence> {
 public:
  using Proxy::Proxy;

  std::unique_ptr<RemoteSequence> clone() override {
    auto copy = std::make_unique<SequenceProxy>(courier_);
    if (known_) copy->expect(size_, copy->post(Order::Kind::fork, id));
    copy->failures_seen_ = failures_seen_;
    return copy;
  }

  /// Each decoded token starts with a rewind to where the sequence already is, so that case sends nothing.
  size_t rewind(size_t position) override {
    if (position == 0) drop();
    if (!known_) return 0;
    if (size_ == position && courier_->returned(last_order_) && failures_seen_ == courier_->failures()) return position;
    size_.reset();
    const size_t reached = ask(Order::Kind::rewind, position).value;
    if (reached == position) size_ = position;
    failures_seen_ = courier_->failures();
    return reached;
  }

  void checkpoint() override {
    if (known_) post(Order::Kind::checkpoint);
  }

  std::optional<Bytes> save() override {
    if (!size_) return std::nullopt;
    Courier::Answer answer = ask(Order::Kind::save, known_ ? *size_ : 0);
    return answer.value != 0 ? std::optional(std::move(answer.payload)) : std::nullopt;
  }

  void restore(size_t position, std::span<const std::byte> fields) override {
    ask(Order::Kind::restore, position, fields);
    size_ = position;
  }

  /// Unless it fails, this order leaves the sequence with this size on every rank.
  void expect(std::optional<size_t> size, uint64_t order) {
    known_ = true;
    size_ = size;
    last_order_ = order;
  }

 private:
  std::optional<size_t> size_;
  uint64_t last_order_ = 0, failures_seen_ = 0;
};

/// Cuts steps into pieces, so that the next rank can start on one while this rank computes the one after.
class Relay final : public Proxy<RemoteEngine> {
 public:
  Relay(std::shared_ptr<Courier> courier, size_t chunk) : Proxy(std::move(courier)), chunk_(chunk) {
    // One more than may be under way, as a step's embeddings may be the rows that the last one returned.
    for (size_t i = 0; i <= courier_->ranks(); ++i) flights_.emplace_back(*courier_);
  }

  void start(std::span<const Work> batch, const StepOptions& options, OwnLayers own_layers) override {
    Flight& flight = flights_[started_ % flights_.size()];
    flight.claim.renew();
    flight.stop = options.stop;
    flight.outputs = 0;
    size_t left = 0;
    for (const Work& work : batch) left += rows_of(work), flight.outputs += work.outputs;

    // Equal pieces, because a few rows left over would cost a pass over the weights of their own.
    const size_t piece_rows = ceil_div(left, std::max<size_t>(1, (left + chunk_ / 2) / chunk_));
    for (Cursor cursor{batch}; left > 0; left -= std::min(left, piece_rows)) {
      cut(cursor, std::min(left, piece_rows));
      courier_->await_room(options.stop);
      const Rows stream = own_layers(piece_);
      const uint64_t order =
          courier_->post({{.kind = Order::Kind::step, .subject = id, .value = options.hidden_states ? 1U : 0U},
                          std::as_bytes(std::span(stream.data, stream.count * stream.width)),
                          shares_},
                         flight.outputs > 0 ? &flight.claim : nullptr);
      for (size_t i = 0; i < piece_.size(); ++i)
        proxy_of(piece_[i]).expect(shares_[i].position + shares_[i].rows, order);
    }
    ++started_;
  }

  /// A step without outputs is not waited for. If it fails, so does the next step of its sequences.
  Rows finish() override {
    Flight& flight = flights_[finished_++ % flights_.size()];
    if (flight.outputs == 0) return {};
    flight.claim.wait(flight.stop);
    Bytes& rows = flight.claim.payload;
    const size_t width = rows.size() / sizeof(float) / flight.outputs;
    return {reinterpret_cast<float*>(rows.data()), flight.outputs, width, width};
  }

 private:
  struct Flight {
    explicit Flight(Courier& courier) : claim(courier) {}

    Courier::Claim claim;
    std::stop_token stop;
    size_t outputs = 0;
  };

  struct Cursor {
    std::span<const Work> rest;
    size_t row = 0;  ///< within the first of them
  };

  static size_t width_of(const Work& work) { return work.sequence->model().info().width; }
  static size_t rows_of(const Work& work) { return work.tokens.size() + work.embeddings.size() / width_of(work); }
  static SequenceProxy& proxy_of(const Work& work) { return static_cast<SequenceProxy&>(*work.sequence->later_.state); }

  /// Makes the next `count` rows the piece. This rank has to return them all, whatever the caller wants of the last.
  void cut(Cursor& cursor, size_t count) {
    piece_.clear();
    shares_.clear();
    while (count > 0) {
      Work part = cursor.rest.front();
      const size_t all = rows_of(part), rows = std::min(count, all - cursor.row), after = all - cursor.row - rows;
      part.length = std::max(part.length, part.sequence->size() + rows + after);
      shares_.push_back({proxy_of(part).id, part.sequence->size(), part.length, static_cast<uint32_t>(rows),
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

  size_t chunk_;
  std::deque<Flight> flights_;  // used in turn
  size_t started_ = 0, finished_ = 0;
  std::vector<Work> piece_;
  std::vector<Order::Share> shares_;
};

class Leader final : public Downstream {
 public:
  Leader(std::shared_ptr<Ring> ring, size_t chunk)
      : courier_(std::make_shared<Courier>(std::move(ring))), chunk_(chunk) {}

  std::unique_ptr<RemoteSequence> make_sequence() override { return std::make_unique<SequenceProxy>(courier_); }

  std::unique_ptr<RemoteEngine> make_engine(std::span<const RemoteAdapter> adapters) override {
    std::vector<Order::Scaled> scaled;
    for (const auto& [adapter, scale] : adapters) scaled.push_back({adapter->id, scale});
    auto relay = std::make_unique<Relay>(courier_, chunk_);
    relay->ask(Order::Kind::open, 0, std::as_bytes(std::span(scaled)));
    return relay;
  }

  std::unique_ptr<Remote> load_adapter(const Checkpoint& file) override {
    auto adapter = std::make_unique<Proxy<Remote>>(courier_);
    adapter->ask(Order::Kind::load_adapter, 0, pack_outline(file.metadata, file, [](const Tensor&) { return true; }));
    return adapter;
  }

  size_t state_bytes(size_t tokens) override {
    return courier_->ask({{.kind = Order::Kind::measure, .subject = tokens}}).value;
  }

 private:
  std::shared_ptr<Courier> courier_;
  size_t chunk_;
};

}  // namespace tfx::detail
