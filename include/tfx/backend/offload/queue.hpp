#pragma once

#include <optional>

#include "tfx/backend/kernel.hpp"
#include "tfx/core/function_ref.hpp"
#include "tfx/core/non_copyable.hpp"

namespace tfx::detail {

/// out = activation(linear(x)), which gates up(x) if there is an `up`. It reads `Matrix::device`.
struct DeviceProduct {
  Linear linear;
  std::optional<Linear> up;
  Elementwise activation;
  Output out;
};

/// Which matrix of a stack, and which input row, make each output row: matrix `choices[row].expert`, or without choices
/// matrix `row % count`, and input `row / repeats`. Rows whose matrix is elsewhere are left as they are.
struct Selection {
  const Choice* choices = nullptr;
  size_t repeats = 1;
  const uint32_t* slots = nullptr;  ///< if set, each matrix's place among the device's, or `no_slot`
};

/// A range of host memory and its place on the device.
struct Transfer {
  std::span<const std::byte> from;
  std::byte* to;
};

/// One end of a direct connection between the queues of two devices. Its calls take their turn in its queue.
class PeerLink : public NonCopyable {
 public:
  using Name = std::array<std::byte, 128>;

  virtual void send(std::span<const std::byte> from) = 0;
  virtual void receive(std::span<std::byte> to) = 0;
};

/// The work of one engine on an `Accelerator`. It runs in order, at the latest by `finish`.
///
/// All operands are at device addresses, and have been checked. The structures that hold them are
/// read before a call returns. No activation is a callback, and no output of a product overlaps its input.
class DeviceQueue : public NonCopyable {
 public:
  /// Reads `from` before it returns.
  virtual void upload(std::span<const std::byte> from, std::byte* to) = 0;
  /// Writes `to` by the end of the next `receive`.
  virtual void download(const std::byte* from, std::span<std::byte> to) = 0;
  /// Starts what has been queued.
  virtual void submit() = 0;
  /// Submits, and waits for the downloads but not for later submissions.
  virtual void receive() = 0;
  virtual void finish() = 0;
  /// Drops what has not been submitted, and all downloads, and waits for the rest.
  virtual void abandon() noexcept = 0;

  /// Starts copies that follow the work queued so far, and run beside what is queued next.
  virtual void start_transfers(std::span<const Transfer> transfers) = 0;
  /// Makes what is queued next follow those copies.
  virtual void await_transfers() = 0;

  /// A copy of a few values that change from step to step, at an address that does not. It lasts until the work that is
  /// queued next has run. Null if there is no room for it.
  virtual std::byte* table(std::span<const std::byte> values) = 0;

  /// For a kernel that the accelerator `runs`.
  virtual void launch(KernelRef kernel) = 0;
  /// With a selection, there is one product.
  virtual void project(Input in, std::span<const DeviceProduct> products,
                       const std::optional<Selection>& selection) = 0;

  // A queue that cannot link exchanges values with other devices through the host.

  virtual bool can_link() { return false; }
  /// Returns a new name, by which two queues find each other.
  virtual PeerLink::Name name_link() { return {}; }
  /// `end` is 0 for one of the two queues and 1 for the other.
  virtual std::unique_ptr<PeerLink> open_link(const PeerLink::Name& /*name*/, size_t /*end*/) { return nullptr; }
  /// Makes the matching calls on both ends of a link, each of which would otherwise wait for the other.
  virtual void together(FunctionRef<void()> calls) { calls(); }
};

}  // namespace tfx::detail
