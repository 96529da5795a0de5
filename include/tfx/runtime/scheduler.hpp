#pragma once

// This header runs many generations at once. `tfx.hpp` leaves it out, to keep header-only builds short.

#include <chrono>

#include "tfx/runtime/decoding/generate_options.hpp"
#include "tfx/text/completion.hpp"

namespace tfx {
namespace detail {
class JobState;
class SchedulerThread;
}  // namespace detail

/// The settings of a `Scheduler`.
struct SchedulerOptions {
  /// This many generations run together. Each slot keeps its state afterwards, for a later prompt that begins alike.
  /// Prompts that share at least a `chunk` of tokens compute those once, also if they arrive together.
  size_t slots = 8;
  /// More generations waiting for a slot than this are refused with `ErrorCode::queue_full`.
  size_t max_waiting = SIZE_MAX;
  /// A step that others are decoding in takes at most this many prompt tokens, which bounds how long they are held up.
  size_t chunk = 128;
  SessionOptions session{};
};

/// A generation in a scheduler. One thread at a time may read it. Its end cancels the generation, and no callback of
/// its options runs after that.
class Job {
 public:
  Job(Job&&) = default;
  Job& operator=(Job&& other) noexcept {
    state_.swap(other.state_);
    return *this;
  }
  ~Job();

  /// Waits until there is anything new, and takes it. That is nothing if the time runs out, or after a result with a
  /// `reason`. Throws what made the generation fail.
  Completion next(std::optional<std::chrono::milliseconds> timeout = {});
  /// Waits for the end, and takes all that `next` has not.
  Completion result();
  /// Any thread may call it.
  void cancel();

 private:
  friend class Scheduler;
  explicit Job(std::shared_ptr<detail::JobState> state) : state_(std::move(state)) {}

  std::shared_ptr<detail::JobState> state_;
};

/// Continuous batching on a thread of its own. Every step advances new prompts by a chunk, and each running generation
/// by a token and its right guesses. On the CPU each gets the logits that it would get alone. Any thread may submit.
class Scheduler {
 public:
  explicit Scheduler(const Model& model, const SchedulerOptions& options = {});
  Scheduler(Scheduler&&) noexcept;
  Scheduler& operator=(Scheduler&&) noexcept;
  /// Cancels what is left.
  ~Scheduler();

  /// Throws at once for bad arguments. The options' callbacks and drafter run on the scheduler's thread; they
  /// may cancel their job, but not read or destroy it. A job reuses only what jobs with the same `cache_salt` have
  /// computed, so that neither its counts nor its speed tell how the prompts of others begin.
  Job submit(Prompt prompt, const GenerateOptions& options = {}, std::string_view cache_salt = {});
  /// As `submit`, but the job's `logprobs` begin with those of the prompt's tokens, from its second on. All of the
  /// prompt is computed anew for that. With a `max_tokens` of 0, nothing follows.
  Job score(Prompt prompt, const GenerateOptions& options = {}, std::string_view cache_salt = {});

 private:
  std::unique_ptr<detail::SchedulerThread> thread_;
};

}  // namespace tfx

#ifndef TFX_COMPILED
#include "tfx/runtime/scheduler-inl.hpp"
#endif
