#pragma once

#include <atomic>
#include <chrono>
#include <mutex>
#include <thread>

#include "tfx/core/function_ref.hpp"
#include "tfx/mpi/link.hpp"

namespace tfx::detail {

/// The ranks in a circle: each sends to the next, and the last to rank 0. Any thread may call it.
///
/// A thread of its own moves messages while the rank computes, and watches the rank before for signs of life. A rank
/// that leaves with a fault, or finds another lost, sends the reason round, and from then on every rank throws it.
class Ring : NonCopyable {
 public:
  using Clock = std::chrono::steady_clock;
  enum class Arrival : uint8_t { nothing, message, end };  ///< at the end, the rank before has left in good order

  static constexpr std::chrono::milliseconds least_timeout{1000};

  Ring(MPI_Comm communicator, std::chrono::milliseconds timeout, std::function<void(const Error&)> on_lost)
      : link_(communicator), timeout_(timeout), on_lost_(std::move(on_lost)) {}

  size_t rank() const { return link_.rank(); }
  size_t size() const { return link_.size(); }

  /// A stop is requested when there is a fault.
  std::stop_token trouble() const { return trouble_.get_token(); }

  /// Takes the bytes, and leaves an empty buffer. It does not wait; if the ring is broken, `poll` says so.
  void send(Bytes& message) {
    const std::scoped_lock lock(mutex_);
    if (!left_) guarded([&] { link_.send(Link::message, message); });
    message.clear();
  }

  Arrival poll(Bytes& message) {
    const std::scoped_lock lock(mutex_);
    pump();
    if (fault_) throw Error(*fault_);
    if (link_.take(message)) return Arrival::message;
    return link_.parting_words() || closed_ ? Arrival::end : Arrival::nothing;
  }

  /// Waits for a message, and returns false at the end.
  bool receive(Bytes& message) {
    Arrival arrival{};
    await([&] { return (arrival = poll(message)) != Arrival::nothing; });
    return arrival == Arrival::message;
  }

  /// Returns each rank's contribution, by rank. All must call it.
  std::vector<Bytes> exchange(Bytes own) {
    std::vector<Bytes> all(size());
    all[rank()] = std::move(own);
    for (size_t hop = 0; hop + 1 < size(); ++hop) {
      Bytes passed = all[(rank() + size() - hop) % size()];
      send(passed);
      if (!receive(all[(link_.previous() + size() - hop) % size()])) throw deserted();
    }
    return all;
  }

  /// This is the error for an end that comes too early.
  static Error deserted() { return {ErrorCode::device_failure, "a rank has left the pipeline"}; }

  /// Asks until `done`. A core that has been idle loses some milliseconds of the next step, so this one stays awake
  /// through a short wait. Unlike MPI's own waits it naps once another thread wants the core, as that may be the very
  /// rank that it waits for. The naps add under 1% to a long wait.
  void await(FunctionRef<bool()> done) const {
    using namespace std::chrono_literals;
    bool core_is_wanted = false;
    for (const auto start = Clock::now(); !done();) {
      const auto now = Clock::now();
      if (now - start < 100ms && (in_transit_ || !core_is_wanted)) {
        std::this_thread::yield();
        core_is_wanted |= Clock::now() - now > 1ms;
      } else {
        std::this_thread::sleep_for(std::min<Clock::duration>((now - start) / 256, in_transit_ ? 50us : 2ms));
      }
    }
  }

  /// Makes every rank throw `error`, unless another fault came first. Returns the one that counts here.
  Error fail(const Error& error) {
    const std::scoped_lock lock(mutex_);
    record(error);
    return *fault_;
  }

  /// Leaves, and waits until the rank before has left too, or is lost.
  void close() noexcept {
    std::call_once(closing_, [this] {
      const auto holds = [this](const auto& condition) {
        const std::scoped_lock lock(mutex_);
        leave();
        pump();
        return condition();
      };
      await([&] { return holds([&] { return link_.parting_words() || cut_off_; }); });
      const auto deadline = Clock::now() + (holds([&] { return cut_off_; }) ? least_timeout : timeout_);
      await([&] { return holds([&] { return !link_.sending(); }) || Clock::now() > deadline; });
      keeper_ = {};
      const std::scoped_lock lock(mutex_);
      closed_ = true;
      guarded([&] { link_.close(); });
    });
  }

 private:
  template <class Call>
  void guarded(const Call& call) {
    try {
      call();
    } catch (...) {
      cut_off_ = true;
      record(on_rank(rank(), current_error()));
    }
  }

  void record(const Error& error) {
    if (fault_) return;
    fault_ = error;
    trouble_.request_stop();
    leave();
  }

  void leave() {
    if (std::exchange(left_, true)) return;
    guarded([&] {
      Bytes reason = fault_ ? pack_error(*fault_) : Bytes();
      link_.send(Link::farewell, reason);
    });
  }

  void pump() {
    if (closed_) return;
    guarded([&] {
      if (link_.pump()) silence_ = {};
      const std::optional<Bytes>& words = link_.parting_words();
      if (words && !words->empty() && !fault_) record(unpack_error(*words));
    });
    in_transit_ = link_.sending() || link_.receiving();
  }

  void keep(const std::stop_token& stop) {
    using namespace std::chrono_literals;
    constexpr auto beat_period = least_timeout / 4;
    for (auto last_turn = Clock::now(), last_beat = last_turn; !stop.stop_requested();) {
      std::this_thread::sleep_for(in_transit_ ? 500us : 10ms);
      const auto now = Clock::now();
      std::unique_lock lock(mutex_);
      // Time in which this process did not run, as in a suspended job, is not held against the other.
      silence_ += std::min<Clock::duration>(now - std::exchange(last_turn, now), beat_period);
      pump();
      if (!left_ && now - last_beat >= beat_period) {
        last_beat = now;
        guarded([&] { link_.send_beat(); });
      }
      if (silence_ <= timeout_ || link_.parting_words() || cut_off_) continue;
      lock.unlock();
      give_up();
    }
  }

  void give_up() {
    const Error lost(ErrorCode::device_failure, "rank {} is lost: it has given no sign of life for {} s",
                     link_.previous(), std::chrono::duration<double>(timeout_).count());
    try {
      if (on_lost_) on_lost_(lost);
    } catch (...) {  // NOLINT(bugprone-empty-catch): this thread has no caller, and the loss itself reaches them all
    }
    const std::scoped_lock lock(mutex_);
    cut_off_ = true;
    record(lost);
  }

  std::mutex mutex_;
  Link link_;
  const std::chrono::milliseconds timeout_;
  const std::function<void(const Error&)> on_lost_;
  Clock::duration silence_{};
  std::optional<Error> fault_;
  std::stop_source trouble_;
  bool left_ = false;     // This rank has sent its farewell.
  bool cut_off_ = false;  // No farewell will come from the rank before.
  bool closed_ = false;
  std::atomic<bool> in_transit_ = false;
  std::once_flag closing_;
  std::jthread keeper_{[this](const std::stop_token& stop) { keep(stop); }};
  BeforeFinalize closer_{[this] { close(); }};
};

}  // namespace tfx::detail
