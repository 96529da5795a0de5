#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

namespace cli {

/// Whether a request's client is still there.
using Connected = std::function<bool()>;

/// A thread that requests a stop once the client has gone or the server is stopping, for work that heeds only a stop
/// token.
class ClientWatch {
 public:
  ClientWatch(const Connected& connected, const std::stop_token& stopping)
      : watcher_([this, connected, stopping](const std::stop_token& unneeded) {
          std::mutex unshared;
          std::unique_lock lock(unshared);
          while (!unneeded.stop_requested() && connected() && !stopping.stop_requested()) {
            std::condition_variable_any().wait_for(lock, unneeded, std::chrono::milliseconds(50), [] { return false; });
          }
          stop_.request_stop();
        }) {}

  std::stop_token token() const { return stop_.get_token(); }

 private:
  std::stop_source stop_;
  std::jthread watcher_;
};

}  // namespace cli
