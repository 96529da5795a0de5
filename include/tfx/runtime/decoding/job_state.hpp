#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>

#include "tfx/runtime/decoding/writer.hpp"

namespace tfx::detail {

/// What a job's reader and its scheduler share.
class JobState {
 public:
  JobState(const Model& model, Prompt given, const GenerateOptions& options, std::string_view salt)
      : prompt(std::move(given)),
        cache_salt(salt),
        control_{.progress = options.control.progress},
        writer_(model, prompt, options),
        finished_(writer_.ended()),
        link_(options.control.stop, [this] { cancel(); }) {}

  const Prompt prompt;
  const std::string cache_salt;

  void cancel() { stop_.request_stop(); }
  std::stop_token stop_token() const { return stop_.get_token(); }

  /// Cancels, and waits for a callback that is running. A failure is let go on the reader's thread: ThreadSanitizer
  /// cannot see libstdc++ count an exception's owners, and would report a race if the scheduler's were the last.
  void abandon() {
    cancel();
    const std::scoped_lock lock(mutex_);
    failure_ = nullptr;
  }

  /// Whether it needs no more steps. It takes no lock, so a callback may submit.
  bool over() const { return finished_ || stop_.stop_requested(); }

  /// For the scheduler: calls `work(writer, control)` if the job is still wanted. What that throws fails this job
  /// alone.
  template <class Work>
  void advance(const Work& work) {
    const std::scoped_lock lock(mutex_);
    try {
      if (!over()) work(writer_, control_);
    } catch (...) {
      failure_ = std::current_exception();
    }
    finished_ = writer_.ended() || failure_;
    changed_.notify_all();
  }

  Completion take(bool whole, std::optional<std::chrono::milliseconds> timeout) {
    std::unique_lock lock(mutex_);
    Completion& written = writer_.written;
    const auto ready = [&] { return over() || (!whole && !written.empty()); };
    timeout ? changed_.wait_for(lock, stop_token(), *timeout, ready) : changed_.wait(lock, stop_token(), ready);
    if (failure_) std::rethrow_exception(failure_);
    if (stop_.stop_requested()) writer_.end(StopReason::cancelled);
    return {std::exchange(written.text, {}),
            std::exchange(written.reasoning, {}),
            std::exchange(written.tool_calls, {}),
            std::exchange(written.logprobs, {}),
            written.reason,
            written.prompt_tokens,
            written.generated_tokens,
            written.reused_tokens};
  }

 private:
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::stop_source stop_;
  Control control_;
  Writer writer_;
  std::atomic<bool> finished_;
  std::exception_ptr failure_;
  std::stop_callback<std::function<void()>> link_;
};

}  // namespace tfx::detail
