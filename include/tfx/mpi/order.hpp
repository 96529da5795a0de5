#pragma once

#include "tfx/mpi/packet.hpp"

namespace tfx::detail {

/// What rank 0 asks of the others. Each carries it out and passes it on, so it comes back as its own answer, and all
/// ranks see all orders in one sequence.
struct Order {
  enum class Kind : uint32_t {
    // The subject is a sequence. One that a rank has not heard of is empty.
    fork,        ///< value: the original
    checkpoint,  ///< value: whether it is a lasting one
    rewind,      ///< value: the position, which each rank lowers to the one that it reaches
    save,        ///< payload: the fields so far; value: 0 once a layer cannot be saved
    restore,     ///< value: the position; payload: the fields that are left
    // The subject is an engine.
    open,  ///< payload: its `Scaled` adapters
    step,  ///< value: whether to return hidden states; payload: the rows
    // Others.
    load_adapter,  ///< payload: its keys and tensors
    drop,          ///< of any subject
    measure,       ///< subject: a number of tokens; value: the bytes of their state so far
  };

  struct Header {
    Kind kind{};
    uint32_t failed = 0;  ///< then the payload is the error, and later ranks only pass it on
    uint64_t subject = 0, value = 0;
    uint64_t ticket = 0;  ///< of whoever waits for the answer
  };

  /// A sequence's rows in a step.
  struct Share {
    uint64_t sequence, position, length;
    uint32_t rows, outputs;
  };

  struct Scaled {
    uint64_t adapter;
    double scale;
  };

  Header header;
  std::span<const std::byte> payload{};
  std::span<const Share> shares{};

  void pack(Bytes& message) const {
    message.clear();
    const Packer out(message);
    out.value(header);
    out.field(shares);
    out.field(payload);
  }

  /// The result is a view of `message`.
  static Order unpack(std::span<const std::byte> message) {
    Unpacker in(message);
    Order order{in.value<Header>()};
    order.shares = in.field<Share>();
    order.payload = in.field();
    return order;
  }
};

}  // namespace tfx::detail
