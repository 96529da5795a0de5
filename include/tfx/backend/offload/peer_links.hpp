#pragma once

#include <map>

#include "tfx/backend/offload/queue.hpp"

namespace tfx::detail {

/// The direct connections among one engine's devices. Each is made when it is first needed.
class PeerLinks {
 public:
  /// Queues a copy from one device to another, and returns true. It returns false if they cannot be linked.
  /// `own` is one of the two queues, of a device in this process.
  bool copy(DeviceQueue& own, DeviceQueue& source, const std::byte* from, DeviceQueue& target,
            std::span<std::byte> to) {
    if (!ends_.contains({&source, &target})) connect(own, source, target);
    PeerLink *sender = ends_[{&source, &target}].get(), *receiver = ends_[{&target, &source}].get();
    if (sender == nullptr) return false;
    own.together([&] {
      sender->send({from, to.size()});
      receiver->receive(to);
    });
    return true;
  }

 private:
  void connect(DeviceQueue& own, DeviceQueue& first, DeviceQueue& second) {
    std::unique_ptr<PeerLink> first_end, second_end;
    if (first.can_link() && second.can_link()) {
      const PeerLink::Name name = own.name_link();
      own.together([&] {
        first_end = first.open_link(name, 0);
        second_end = second.open_link(name, 1);
      });
    }
    ends_[{&first, &second}] = std::move(first_end);
    ends_[{&second, &first}] = std::move(second_end);
  }

  std::map<std::pair<const DeviceQueue*, const DeviceQueue*>, std::unique_ptr<PeerLink>> ends_;  // by owner and peer
};

}  // namespace tfx::detail
