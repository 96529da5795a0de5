#pragma once

#include <deque>
#include <map>
#include <set>

#include "tfx/mpi/device_calls.hpp"

namespace tfx::detail {

/// Carries out rank 0's calls on this rank's device.
class DeviceServer : NonCopyable {
 public:
  DeviceServer(MPI_Comm communicator, Device device) : exchange_(communicator, 0), device_(std::move(device)) {}
  ~DeviceServer() override {
    queues_.clear();
    for (std::byte* memory : allocations_) device_.accelerator()->release(memory);
  }

  /// Returns once rank 0 has dropped the device. It goes on after a failure, as rank 0 may be waiting on a link.
  void run() {
    for (Bytes message, result, answer;; result.clear(), answer.clear()) {
      exchange_.receive(message);
      Unpacker in(message);
      const auto what = in.value<DeviceCall>();
      if (what == DeviceCall::end) return;
      const auto id = in.value<size_t>();
      Queue& queue = queues_[id];
      try {
        id == 0 ? serve_device(what, in, Packer(result)) : serve_queue(what, queue, in, Packer(result));
      } catch (...) {
        if (queue.error.empty()) queue.error = pack_error(current_error());
      }
      if (what == DeviceCall::close_queue) queues_.erase(id);
      if (!is_answered(what)) continue;
      Packer(answer).field(std::exchange(queue.error, {}));
      answer.insert(answer.end(), result.begin(), result.end());
      exchange_.send(answer);
    }
  }

 private:
  /// Number 0 stands for the device itself, and has only an error.
  struct Queue {
    std::deque<Bytes> arrivals;
    std::unique_ptr<DeviceQueue> own;
    std::vector<std::unique_ptr<PeerLink>> links;
    Bytes error;
  };

  void serve_device(DeviceCall what, Unpacker& in, Packer out) {
    Accelerator* device = device_.accelerator();
    switch (what) {
      case DeviceCall::describe: return out.value(traits_of(*device)), out.field(device->name());
      case DeviceCall::free_bytes: return out.value(device->free_bytes());
      case DeviceCall::allocate: return out.value(*allocations_.insert(device->allocate(in.value<size_t>())).first);
      case DeviceCall::release: return device->release(allocations_.extract(in.value<std::byte*>()).value());
      default: break;
    }
    auto* to = in.value<std::byte*>();
    const std::span<const std::byte> from = in.field();
    device->copy(from.data(), to, from.size());
  }

  void serve_queue(DeviceCall what, Queue& queue, Unpacker& in, Packer out) {
    if (what == DeviceCall::open_queue) queue.own = device_.accelerator()->make_queue(device_);
    DeviceQueue& own = *queue.own;
    switch (what) {
      case DeviceCall::open_queue: return out.value(own.can_link());
      case DeviceCall::upload: {
        auto* to = in.value<std::byte*>();
        return own.upload(in.field(), to);
      }
      case DeviceCall::download: {
        const auto from = in.value<std::span<const std::byte>>();
        return own.download(from.data(), queue.arrivals.emplace_back(from.size()));
      }
      case DeviceCall::submit: return own.submit();
      case DeviceCall::receive:
      case DeviceCall::finish:
        what == DeviceCall::receive ? own.receive() : own.finish();
        for (const Bytes& arrival : queue.arrivals) out.field(arrival);
        return queue.arrivals.clear();
      case DeviceCall::copy_rows: return launch<op::Copy>(own, in);
      case DeviceCall::weigh: return launch<op::Weigh>(own, in);
      case DeviceCall::project: return project(own, in);
      case DeviceCall::open_link: {
        const auto name = in.value<PeerLink::Name>();
        return queue.links.push_back(own.open_link(name, in.value<size_t>()));
      }
      case DeviceCall::link_send:
      case DeviceCall::link_receive: {
        PeerLink& link = *queue.links.at(in.value<size_t>());
        const auto bytes = in.value<std::span<std::byte>>();
        return what == DeviceCall::link_send ? link.send(bytes) : link.receive(bytes);
      }
      default:  // The queue is abandoned or closed.
        own.abandon();
        queue.error.clear();
        return queue.arrivals.clear();
    }
  }

  static DeviceTraits traits_of(const Accelerator& device) {
    DeviceTraits traits{device.lanes(), {}};
    for (const Format format : Format::all()) {
      for (const size_t scaled : {0U, 1U}) {
        const uint64_t reads = device.reads({.format = format, .scale_columns = scaled}) ? 1 : 0;
        traits.formats.at(scaled) |= reads << format.index();
      }
    }
    return traits;
  }

  template <class K>
  static void launch(DeviceQueue& queue, const Unpacker& in) {
    queue.launch(KernelRef::to(Unpacker::view_as<K>(in.rest())[0]));
  }

  static void project(DeviceQueue& queue, Unpacker& in) {
    const auto rows = in.value<Rows>();
    const auto norm = in.field<Normalization>();
    const auto products = in.field<DeviceProduct>();
    queue.project({rows, norm.empty() ? nullptr : norm.data()}, products, in.value<std::optional<Selection>>());
  }

  Exchange exchange_;
  Device device_;
  std::set<std::byte*> allocations_;
  std::map<size_t, Queue> queues_;
};

}  // namespace tfx::detail
