#pragma once

#include "tfx/backend/offload/mirror.hpp"
#include "tfx/backend/offload/weight_stream.hpp"

namespace tfx::detail {

/// The host and the device of one engine, and how an operand gets to either.
struct Sides {
  Sides(std::unique_ptr<DeviceQueue> device_queue, std::unique_ptr<Ops> host_ops, const WeightStore& store)
      : host(std::move(host_ops)),
        weights(&store),
        queue(std::move(device_queue)),
        mirror(*queue, store.device()),
        stream(*queue, store) {}

  /// Where an operation without weights runs: where its rows are, but a long prompt always on the device.
  bool prefers_device(Rows rows) { return stream.active() || mirror.is_on_device(rows); }

  /// Readies the operands of an operation on the host.
  void fetch(std::initializer_list<std::pair<Rows, Access>> operands) {
    for (const auto& [rows, access] : operands) mirror.to_host(rows, access);
    mirror.receive();
  }

  /// Rows of the running operation's own, which last until `mirror` releases them.
  Rows temporary(size_t count, size_t width) {
    const std::span<float> values = scratch.take<float>(count * width);
    mirror.track(std::as_writable_bytes(values), false);
    return {values.data(), count, width, width};
  }

  // Operands at their device addresses. Take those that are read before those that are overwritten.

  Rows read(Rows rows) { return mirror.to_device(rows, Access::read); }
  Rows update(Rows rows) { return mirror.to_device(rows, Access::update); }
  Output write(Output out) { return {mirror.to_device(out.rows, access_of(out)), out.add}; }

  Vector read(Vector values) {
    const std::byte* resident = weights->find_on_device(values);
    return {reinterpret_cast<const float*>(resident != nullptr ? resident : mirror.lend(std::as_bytes(values))),
            values.size()};
  }
  Routing access(const Routing& routing, Access how) {
    return {{reinterpret_cast<Choice*>(mirror.to_device(as_rows(routing), how).data), routing.choices.size()},
            routing.per_row};
  }
  std::span<float> update(StateView state) {
    const size_t size = state.values.size();
    return state.on_device ? state.values : update(Rows{state.values.data(), 1, size, size})[0];
  }
  std::optional<Normalization> read(const Normalization* norm) {
    if (norm == nullptr) return std::nullopt;
    return Normalization{norm->width, norm->epsilon, norm->centred, read(norm->weight), read(norm->bias)};
  }
  std::optional<Rotation> read(const Rotation* rotation) {
    if (rotation == nullptr) return std::nullopt;
    Rotation twin = *rotation;
    twin.frequencies = read(rotation->frequencies);
    twin.long_frequencies = read(rotation->long_frequencies);
    return twin;
  }

  std::unique_ptr<Ops> host;
  const WeightStore* weights;
  std::unique_ptr<DeviceQueue> queue;
  Mirror mirror;
  WeightStream stream;
  Arena scratch;
  Workload workload;  ///< the device's
};

template <class T>
const T* pointer_to(const std::optional<T>& value) {
  return value ? &*value : nullptr;
}

}  // namespace tfx::detail
