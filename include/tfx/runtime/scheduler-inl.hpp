#pragma once

#include <list>
#include <thread>

#include "tfx/runtime/decoding/decode_loop.hpp"
#include "tfx/runtime/decoding/job_state.hpp"
#include "tfx/runtime/scheduler.hpp"

namespace tfx {
namespace detail {

/// The thread that turns a scheduler's `DecodeLoop`, with the queue of jobs and the slots that they run in.
class SchedulerThread {
 public:
  SchedulerThread(const Model& model, const SchedulerOptions& options)
      : options_(checked(options)),
        loop_(model, options.session, options.chunk),
        thread_([this](const std::stop_token& stop) { serve(stop); }) {}
  SchedulerThread(const SchedulerThread&) = delete;
  SchedulerThread& operator=(const SchedulerThread&) = delete;
  ~SchedulerThread() {
    const std::scoped_lock lock(mutex_);
    for (const auto& job : jobs_) job->cancel();
  }

  std::shared_ptr<JobState> submit(Prompt prompt, GenerateOptions options, std::string_view cache_salt,
                                   bool scores_prompt) {
    if (auto* draft_model = options.drafter.target<DraftModel>())
      *draft_model = draft_model->with_cache_salt(cache_salt);
    auto job = std::make_shared<JobState>(loop_, std::move(prompt), options, cache_salt, scores_prompt);
    if (job->over()) return job;
    const std::scoped_lock lock(mutex_);
    jobs_.remove_if([](const auto& other) { return other->over(); });
    if (jobs_.size() >= options_.slots && jobs_.size() - options_.slots >= options_.max_waiting) {
      throw Error(ErrorCode::queue_full, "{} generations are running and {} waiting", options_.slots,
                  options_.max_waiting);
    }
    jobs_.push_back(job);
    arrived_.notify_one();
    return job;
  }

 private:
  /// A place for one running job. Its history outlasts the job, as a cache for later prompts.
  struct Slot {
    TokenHistory history;
    std::string cache_salt{};  // This is the salt of the job whose tokens it holds.
    std::shared_ptr<JobState> job{};
  };

  static SchedulerOptions checked(SchedulerOptions options) {
    if (options.slots == 0 || options.chunk == 0) {
      throw Error(ErrorCode::invalid_argument,
                  "a scheduler needs at least one slot, and a chunk of at least one token");
    }
    return options;
  }

  void serve(const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      free_slots();
      admit_jobs(stop);
      loop_.turn(requests_, stop);
    }
  }

  void free_slots() {
    for (auto slot = running_.begin(); slot != running_.end();) {
      const auto present = slot++;
      if (!present->job->over() || present->job->in_step()) continue;
      std::erase(requests_, present->job.get());
      present->job.reset();
      idle_.splice(idle_.end(), running_, present);
    }
  }

  /// Each free slot is for one of the oldest waiting jobs, also if that has to wait for a prompt that it shares.
  void admit_jobs(const std::stop_token& stop) {
    size_t deferred = 0;
    while (const std::shared_ptr<JobState> job = waiting_job(deferred, stop)) {
      bool waits = false;
      job->attempt([&] { waits = !admit(job); });
      deferred += waits ? 1 : 0;
    }
  }

  /// Returns the oldest waiting job after the first `skipped`, if there is a slot for it. It waits for one only if
  /// nothing runs.
  std::shared_ptr<JobState> waiting_job(size_t skipped, const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    jobs_.remove_if([](const auto& job) { return job->over(); });
    if (running_.empty()) arrived_.wait(lock, stop, [&] { return !jobs_.empty(); });
    if (running_.size() + skipped >= options_.slots) return nullptr;
    const auto waiting = std::ranges::find_if(jobs_, [&](const auto& job) { return !job->history && skipped-- == 0; });
    return waiting != jobs_.end() ? *waiting : nullptr;
  }

  /// Returns false if the job had better wait until a running one has computed what the two share.
  bool admit(const std::shared_ptr<JobState>& job) {
    const auto shared = [&](const Slot& slot) { return shared_tokens(slot, *job); };
    const auto ready = [&](const Slot& slot) { return std::min(shared(slot), slot.history.computed); };
    const auto best_idle = std::ranges::max_element(idle_, {}, ready);
    const Slot* source = best_idle != idle_.end() ? &*best_idle : nullptr;
    if (const auto leader = std::ranges::max_element(running_, {}, shared);
        leader != running_.end() && shared(*leader) >= (source != nullptr ? ready(*source) : 0) + options_.chunk) {
      if (ready(*leader) < shared(*leader)) leader->history.pauses.insert(shared(*leader));
      if (ready(*leader) < shared(*leader) || leader->job->in_step()) return false;
      source = &*leader;
    }

    // A job takes over the idle slot that shares the most, unless that would waste most of what the slot holds. Then it
    // takes a new slot or the one that has been idle the longest, and copies the shared part if that pays.
    auto slot = best_idle;
    if (source == nullptr || source->job || 2 * shared(*source) < source->history.tokens.size()) {
      const bool has_room = idle_.size() + running_.size() < options_.slots;
      slot = has_room ? idle_.insert(idle_.end(), Slot{TokenHistory(loop_.model())}) : idle_.begin();
      if (source != nullptr && ready(*source) >= ready(*slot) + options_.chunk)
        *slot = {source->history, source->cache_salt};
    }
    start(job, *slot);
    running_.splice(running_.end(), idle_, slot);
    return true;
  }

  /// The last token of a prompt is always computed anew, and a scored prompt all of it.
  static size_t shared_tokens(const Slot& slot, const JobState& job) {
    if (slot.cache_salt != job.cache_salt || job.outputs == all_rows) return 0;
    return std::min(slot.history.shared_with(job.prompt.tokens, job.prompt.insets), job.prompt.tokens.size() - 1);
  }

  void start(const std::shared_ptr<JobState>& job, Slot& slot) {
    TokenHistory& history = slot.history;
    const size_t shared = shared_tokens(slot, *job);
    if (slot.cache_salt != job->cache_salt) history.rewind(0);
    slot.cache_salt = job->cache_salt;
    history.reserve_context();
    history.assign(job->prompt);
    history.plan_checkpoints(job->prompt);
    // Where two prompts have parted, a third is likely to.
    if (shared >= options_.chunk && !state_of(history.sequence).can_rewind()) history.pauses.insert(shared);
    job->attach(history);
    requests_.push_back(job.get());
    slot.job = job;
  }

  const SchedulerOptions options_;

  std::mutex mutex_;
  std::condition_variable_any arrived_;
  std::list<std::shared_ptr<JobState>> jobs_;  // These are running or waiting, the oldest first.

  // Only the thread uses these. Each list is in the order of entry.
  DecodeLoop loop_;
  std::list<Slot> running_, idle_;
  std::vector<Request*> requests_;  // These are the running slots' jobs.
  std::jthread thread_;
};

}  // namespace detail

TFX_INLINE Job::~Job() {
  if (state_) state_->abandon();
}

TFX_INLINE Completion Job::next(std::optional<std::chrono::milliseconds> timeout) try {
  return state_->take(false, timeout);
}
TFX_CATCH_OUT_OF_MEMORY

TFX_INLINE Completion Job::result() try { return state_->take(true, {}); }
TFX_CATCH_OUT_OF_MEMORY

TFX_INLINE void Job::cancel() { state_->cancel(); }

TFX_INLINE Scheduler::Scheduler(const Model& model, const SchedulerOptions& options) try
    : thread_(std::make_unique<detail::SchedulerThread>(model, options)) {
} catch (const std::system_error& error) {
  throw Error(ErrorCode::out_of_memory, "cannot start the scheduler's thread: {}", error.what());
}
TFX_CATCH_OUT_OF_MEMORY

TFX_INLINE Scheduler::Scheduler(Scheduler&&) noexcept = default;
TFX_INLINE Scheduler& Scheduler::operator=(Scheduler&&) noexcept = default;
TFX_INLINE Scheduler::~Scheduler() = default;

TFX_INLINE Job Scheduler::submit(Prompt prompt, const GenerateOptions& options, std::string_view cache_salt) try {
  return Job(thread_->submit(std::move(prompt), options, cache_salt, /*scores_prompt=*/false));
}
TFX_CATCH_OUT_OF_MEMORY

TFX_INLINE Job Scheduler::score(Prompt prompt, const GenerateOptions& options, std::string_view cache_salt) try {
  return Job(thread_->submit(std::move(prompt), options, cache_salt, /*scores_prompt=*/true));
}
TFX_CATCH_OUT_OF_MEMORY

}  // namespace tfx
