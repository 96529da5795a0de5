#pragma once

#include <atomic>
#include <condition_variable>
#include <csignal>
#include <mutex>
#include <thread>

namespace cli {

/// While it lives, a signal requests a stop and does not end the program.
class CatchSignal {
 public:
  CatchSignal(int signal, std::stop_source stop)
      : signal_(signal),
        previous_(std::signal(signal, [](int number) { caught = number; })),
        // A handler may not run the callbacks of a stop itself.
        watcher_([signal, stop = std::move(stop)](const std::stop_token& over) {
          std::mutex mutex;
          std::condition_variable_any alarm;
          for (std::unique_lock lock(mutex); !over.stop_requested();) {
            if (int expected = signal; caught.compare_exchange_strong(expected, 0)) stop.request_stop();
            alarm.wait_for(lock, over, std::chrono::milliseconds(20), [] { return false; });
          }
        }) {
    // Under `nohup`, a hang-up is not meant to stop anything.
    if (signal == SIGHUP && previous_ == SIG_IGN) static_cast<void>(std::signal(signal, SIG_IGN));
  }
  CatchSignal(const CatchSignal&) = delete;
  CatchSignal& operator=(const CatchSignal&) = delete;
  ~CatchSignal() {
    static_cast<void>(std::signal(signal_, previous_));
    caught = 0;
  }

 private:
  static inline std::atomic<int> caught = 0;

  int signal_;
  void (*previous_)(int);
  std::jthread watcher_;
};

/// While it lives, the signals that ask a program to end request a stop, so that it can remove its unfinished output.
class Interruption {
 public:
  std::stop_token token() const { return stop_.get_token(); }

 private:
  std::stop_source stop_;
  CatchSignal on_interrupt_{SIGINT, stop_}, on_terminate_{SIGTERM, stop_}, on_hangup_{SIGHUP, stop_};
};

}  // namespace cli
