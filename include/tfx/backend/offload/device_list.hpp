#pragma once

#include <deque>

#include "tfx/backend/checks.hpp"
#include "tfx/backend/offload/mirror.hpp"
#include "tfx/backend/offload/weight_stream.hpp"

namespace tfx::detail {

/// What one engine keeps for one device.
struct DeviceContext {
  explicit DeviceContext(const WeightStore& store)
      : weights(&store),
        accelerator(store.device().accelerator()),
        queue(accelerator->make_queue(store.device())),
        mirror(*queue, store.device()),
        stream(*queue, store) {}

  const WeightStore* weights;
  Accelerator* accelerator;
  std::unique_ptr<DeviceQueue> queue;
  Mirror mirror;
  WeightStream stream;
};

/// The devices of one engine, and how an operand gets to any of them or to the host.
///
/// Values pass from one device to another through the host. So each `Mirror` can take "the host" to mean "anywhere
/// else", and need not know of the others.
class DeviceList {
 public:
  static constexpr size_t max_devices = 16;

  using Mark = std::array<Mirror::Mark, max_devices>;

  /// Each store has the weights of one device.
  explicit DeviceList(std::span<const WeightStore* const> stores) {
    require(stores.size() <= max_devices, "placement", "a model can have at most 16 devices");
    for (const WeightStore* store : stores) contexts_.emplace_back(*store);
  }

  auto begin() { return contexts_.begin(); }
  auto end() { return contexts_.end(); }

  DeviceContext& of(const Accelerator* accelerator) {
    const auto found = std::ranges::find(contexts_, accelerator, &DeviceContext::accelerator);
    require(found != end(), "an operation", "its weights or its state are on a device that the model does not use");
    return *found;
  }

  /// A device that has the current values of `region`, or null.
  DeviceContext* holding(Region region) {
    return first([&](DeviceContext& context) { return context.mirror.is_on_device(region); });
  }
  /// The device that computes the host's layers in this step, or null.
  DeviceContext* streaming() {
    return first([](DeviceContext& context) { return context.stream.active(); });
  }
  /// The matrix with its host shard in the place of its device shard, if a device has a copy of that now.
  std::optional<Matrix> streamed(const Matrix& matrix) const {
    for (const DeviceContext& context : contexts_) {
      if (std::optional<Matrix> found = context.stream.find(matrix)) return found;
    }
    return std::nullopt;
  }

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
            access == Access::read ? target.weights->find_on_device(floats_of(region)) : nullptr) {
      return const_cast<std::byte*>(resident);
    }
    for (DeviceContext& other : contexts_) {
      if (&other == &target) continue;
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

  template <class Predicate>
  DeviceContext* first(const Predicate& holds) {
    const auto found = std::ranges::find_if(contexts_, holds);
    return found != end() ? &*found : nullptr;
  }

  std::deque<DeviceContext> contexts_;
  Arena scratch_;
};

}  // namespace tfx::detail
