#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>

#include "tfx/runtime/decoding/text_request.hpp"

namespace tfx::detail {

/// The request behind a `Job`: a `TextRequest` that the scheduler's thread advances while another thread reads it.
class JobState final : public TextRequest {
 public:
  JobState(const DecodeLoop& loop, Prompt given, const GenerateOptions& options, std::string_view salt,
           bool scores_prompt)
      : TextRequest(loop, given, options),
        prompt(std::move(given)),
        cache_salt(salt),
        control_{.progress = options.control.progress},
        alternatives_(options.logprobs.value_or(0)),
        unscored_(scores_prompt ? prompt.tokens.size() : 0),
        finished_(is_finished()),
        link_(options.control.stop, [this] { cancel(); }) {
    stop = stop_source_.get_token();
    checkpoint_prompt = true;
    if (scores_prompt) outputs = all_rows;
  }

  const Prompt prompt;
  const std::string cache_salt;

  void cancel() { stop_source_.request_stop(); }

  /// Cancels, and waits for a callback that is running. A failure is let go on the reader's thread: ThreadSanitizer
  /// cannot see libstdc++ count an exception's owners, and would report a race if the scheduler's were the last.
  void abandon() {
    cancel();
    const std::scoped_lock lock(mutex_);
    failure = nullptr;
  }

  /// It takes no lock, so a callback may submit.
  bool over() const override { return finished_ || stop.stop_requested(); }

  void attempt(FunctionRef<void()> work) override {
    const std::scoped_lock lock(mutex_);
    TextRequest::attempt(work);
    finished_ = is_finished();
    changed_.notify_all();
  }

  void report_progress(size_t done, size_t total) override { report(control_, done, total); }

  size_t least_shortlist() const override { return unscored_ == 0 ? TextRequest::least_shortlist() : SIZE_MAX; }

  /// While a prompt is scored, its rows come step by step. Each scores the next token, and the last starts the text.
  void consume(Rows logits) override {
    if (unscored_ == 0) return TextRequest::consume(logits);
    for (size_t row = 0; row < logits.count && --unscored_ > 0; ++row) {
      const Token next = prompt.tokens[prompt.tokens.size() - unscored_];
      builder.completion.logprobs.push_back(Logprobs::of(logits[row], next, alternatives_));
    }
    if (unscored_ == 0 && !builder.ended()) TextRequest::consume(logits.slice(logits.count - 1, 1));
  }

  /// Waits for news, or with `whole` for the end, and takes what has not been read.
  Completion take(bool whole, std::optional<std::chrono::milliseconds> timeout) {
    std::unique_lock lock(mutex_);
    Completion& all = builder.completion;
    const auto ready = [&] { return over() || (!whole && !all.empty()); };
    timeout ? changed_.wait_for(lock, stop, *timeout, ready) : changed_.wait(lock, stop, ready);
    if (failure) std::rethrow_exception(failure);
    if (stop.stop_requested()) builder.end(StopReason::cancelled);
    return {std::exchange(all.text, {}),
            std::exchange(all.reasoning, {}),
            std::exchange(all.tool_calls, {}),
            std::exchange(all.logprobs, {}),
            unscored_ == 0          ? all.reason
            : stop.stop_requested() ? StopReason::cancelled
                                    : StopReason::none,
            all.prompt_tokens,
            all.generated_tokens,
            reused_tokens,
            all.drafted_tokens,
            all.accepted_tokens,
            all.stop_string,
            {all.open_call.id, all.open_call.name, std::exchange(all.open_call.arguments, {})},
            all.reasoning_tokens};
  }

 private:
  bool is_finished() const { return failure || (builder.ended() && unscored_ == 0); }

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::stop_source stop_source_;
  Control control_;
  size_t alternatives_, unscored_;  // The second counts the rows of the prompt that are still to come.
  std::atomic<bool> finished_;
  std::stop_callback<std::function<void()>> link_;  // It passes the caller's stop on.
};

}  // namespace tfx::detail
