#pragma once

#include <deque>

#include "tfx/backend/checks.hpp"
#include "tfx/backend/offload/mirror.hpp"
#include "tfx/backend/offload/peer_links.hpp"
#include "tfx/backend/offload/weight_stream.hpp"

namespace tfx::detail {

/// What one engine keeps for one device.
struct DeviceContext {
  DeviceContext(const WeightStore& weights, size_t own_index)
      : index(own_index),
        accelerator(weights.devices()[index].accelerator()),
        queue(accelerator->make_queue(weights.devices()[index])),
        mirror(*queue, weights.devices()[index]) {}

  /// Copies a short list that the host makes anew in each step.
  std::byte* table(std::span<const std::byte> values) {
    std::byte* copy = queue->table(values);
    return copy != nullptr ? copy : mirror.lend(values);
  }

  size_t index;
  Accelerator* accelerator;
  std::unique_ptr<DeviceQueue> queue;
  Mirror mirror;
};

/// The devices of one engine, and how an operand gets to any of them or to the host.
///
/// Each `Mirror` takes "the host" to mean "anywhere else", and need not know of the others. Values pass from one device
/// to another through the host or, if matrices are split among them, through `PeerLinks`.
class DeviceList {
 public:
  using Mark = std::array<Mirror::Mark, max_devices>;

  explicit DeviceList(const WeightStore& weights)
      : weights_(&weights), contexts_(make_contexts(weights)), stream_(*contexts_[0].queue, weights) {}

  const WeightStore& weights() const { return *weights_; }
  /// The host's layers stream through the first device.
  WeightStream& stream() { return stream_; }

  auto begin() { return contexts_.begin(); }
  auto end() { return contexts_.end(); }

  DeviceContext& of(const Accelerator* accelerator) {
    const auto found = std::ranges::find(contexts_, accelerator, &DeviceContext::accelerator);
    require(found != end(), "an operation", "its weights or its state are on a device that the model does not use");
    return *found;
  }

  /// A device that has the current values of `region`, or null.
  DeviceContext* holding(Region region) {
    const auto found = std::ranges::find_if(contexts_, [&](DeviceContext& c) { return c.mirror.is_on_device(region); });
    return found != end() ? &*found : nullptr;
  }
  /// The device that computes the host's layers in this step, or null.
  DeviceContext* streaming() { return stream_.active() ? &contexts_.front() : nullptr; }

  /// Starts to bring `region` to the host. It is there after `receive`.
  void to_host(Region region, Access access) {
    for (DeviceContext& context : contexts_) context.mirror.to_host(region, access);
  }
  void receive() {
    for (DeviceContext& context : contexts_) context.mirror.receive();
  }
  /// Readies the operands of an operation on the host.
  void fetch(std::initializer_list<std::pair<Region, Access>> operands) {
    for (const auto& [region, access] : operands) to_host(region, access);
    receive();
  }

  /// The address of `region` on a device. Ask for the operands that are read before those that are overwritten.
  std::byte* to_device(DeviceContext& target, Region region, Access access) {
    if (const std::byte* resident =
            access == Access::read ? weights_->find_on_device(target.index, floats_of(region)) : nullptr) {
      return const_cast<std::byte*>(resident);
    }
    for (DeviceContext& other : contexts_) {
      if (&other == &target || pass_directly(other, target, region, access)) continue;
      other.mirror.to_host(region, access);
      other.mirror.receive();
    }
    return target.mirror.to_device(region, access);
  }
  Rows to_device(DeviceContext& target, Rows rows, Access access) {
    rows.data = reinterpret_cast<float*>(to_device(target, Region(rows), access));
    return rows;
  }
  template <class T>
  std::span<T> to_device(DeviceContext& target, std::span<T> values, Access access) {
    return {reinterpret_cast<T*>(to_device(target, Region(values), access)), values.size()};
  }

  void track(std::span<std::byte> scratch, bool current_on_host) {
    for (DeviceContext& context : contexts_) context.mirror.track(scratch, current_on_host);
  }

  /// Host memory of the running operation's own.
  Arena& scratch() { return scratch_; }
  /// Rows from `scratch` that have twins, until `release`.
  Rows temporary(size_t count, size_t width) {
    const std::span<float> values = scratch_.take<float>(count * width);
    track(std::as_writable_bytes(values), false);
    return {values.data(), count, width, width};
  }

  // These do to every mirror what `Mirror` says.

  Mark mark() const {
    Mark marks;
    for (size_t i = 0; i < contexts_.size(); ++i) marks[i] = contexts_[i].mirror.mark();
    return marks;
  }
  void release(const Mark& marks) {
    for (size_t i = 0; i < contexts_.size(); ++i) contexts_[i].mirror.release(marks[i]);
  }
  void expose(const Mark& marks) {
    for (size_t i = 0; i < contexts_.size(); ++i) contexts_[i].mirror.expose(marks[i]);
  }

  void submit() {
    for (DeviceContext& context : contexts_) context.queue->submit();
  }

  Workload workload;  ///< what the devices have done

 private:
  static Vector floats_of(Region region) {
    return {reinterpret_cast<const float*>(region.data), ceil_div(region.extent().size(), sizeof(float))};
  }

  static std::deque<DeviceContext> make_contexts(const WeightStore& weights) {
    std::deque<DeviceContext> contexts;
    for (size_t i = 0; i < weights.devices().size(); ++i) contexts.emplace_back(weights, i);
    return contexts;
  }

  /// Returns whether `target` can do without the host for what `source` has changed.
  bool pass_directly(DeviceContext& source, DeviceContext& target, Region region, Access access) {
    const std::span<std::byte> from = source.mirror.changed_twin(region);
    if (from.empty() || !weights_->has_shards()) return false;
    if (const std::span<std::byte> to = target.mirror.stale_twin(region, access); !to.empty()) {
      const DeviceContext& own = source.accelerator->is_remote() ? target : source;
      if (own.accelerator->is_remote()) return false;
      if (!links_.copy(*own.queue, *source.queue, from.data(), *target.queue, to)) return false;
      target.mirror.note_arrival(region);
    }
    if (access != Access::read) source.mirror.note_change_elsewhere(region);
    return true;
  }

  const WeightStore* weights_;
  std::deque<DeviceContext> contexts_;
  WeightStream stream_;
  PeerLinks links_;
  Arena scratch_;
};

}  // namespace tfx::detail
