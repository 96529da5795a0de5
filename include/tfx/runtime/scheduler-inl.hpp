#pragma once

#include <list>
#include <thread>

#include "tfx/runtime/decoding/job_state.hpp"
#include "tfx/runtime/scheduler.hpp"

namespace tfx {
namespace detail {

class Batcher {
 public:
  Batcher(const Model& model, const SchedulerOptions& options)
      : options_(checked(options, model)),
        engine_(model, options_.session.pool, options_.session.adapters),
        spare_(model.info().ranks.size()),
        thread_([this](const std::stop_token& stop) { serve(stop); }) {}
  Batcher(const Batcher&) = delete;
  Batcher& operator=(const Batcher&) = delete;
  ~Batcher() {
    const std::scoped_lock lock(mutex_);
    for (const auto& job : jobs_) job->cancel();
  }

  std::shared_ptr<JobState> submit(Prompt prompt, const GenerateOptions& options, std::string_view cache_salt) {
    if (options.drafter) throw Error(ErrorCode::unsupported, "a scheduler does not decode speculatively");
    auto job = std::make_shared<JobState>(engine_.model(), std::move(prompt), options, cache_salt);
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
  struct Slot {
    Track track;
    std::shared_ptr<JobState> job{};
    size_t reused = 0;
    std::string cache_salt{};  // of the job whose tokens it holds

    bool decoding() const { return track.valid >= job->prompt.tokens.size() && track.pending() <= 1; }
    /// Otherwise its logits are still to come.
    bool ready() const { return track.pending() > 0; }
  };

  /// A job's part in a step that has started. The slot is the job's for as long as the job is not over.
  struct Rider {
    std::shared_ptr<JobState> job;
    Slot* slot;
    bool wants_logits;
  };
  using Flight = std::vector<Rider>;

  static SchedulerOptions checked(SchedulerOptions options, const Model& model) {
    if (options.slots == 0 || options.chunk == 0) {
      throw Error(ErrorCode::invalid_argument,
                  "a scheduler needs at least one slot, and a chunk of at least one token");
    }
    options.session = completed(std::move(options.session), model);
    return options;
  }

  void serve(const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      retire();
      while (const std::shared_ptr<JobState> job = next_job(stop)) {
        job->advance([&](Writer& writer, const Control& /*control*/) { writer.written.reused_tokens = seat(job); });
      }
      if (!spare_.empty() && std::ranges::any_of(running_, &Slot::ready)) {
        if (attempt(spare_.front(), [&](Flight& flight) { start(flight, stop); })) {
          flights_.splice(flights_.end(), spare_, spare_.begin());
        }
      } else if (!flights_.empty()) {
        spare_.splice(spare_.end(), flights_, flights_.begin());
        attempt(spare_.back(), [&](Flight& flight) { finish(flight); });
      }
    }
  }

  /// What `half` of a step throws fails all the jobs in that step.
  template <class Half>
  static bool attempt(Flight& flight, const Half& half) {
    std::exception_ptr failure;
    try {
      half(flight);
      return true;
    } catch (...) {
      failure = std::current_exception();
    }
    for (const Rider& rider : flight) {  // The last takes it from this thread, for the reason that `abandon` gives.
      rider.job->advance(
          [&](auto&...) { std::rethrow_exception(&rider == &flight.back() ? std::exchange(failure, {}) : failure); });
    }
    flight.clear();
    return false;
  }

  void retire() {
    for (auto slot = running_.begin(); slot != running_.end();) {
      const auto present = slot++;
      if (!present->job->over()) continue;
      present->job.reset();
      idle_.splice(idle_.end(), running_, present);
    }
  }

  /// Waits only if nothing runs.
  std::shared_ptr<JobState> next_job(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    jobs_.remove_if([](const auto& job) { return job->over(); });
    if (running_.empty() && flights_.empty()) arrived_.wait(lock, stop, [&] { return !jobs_.empty(); });
    const auto waiting = std::ranges::find_if(
        jobs_, [&](const auto& job) { return std::ranges::count(running_, job, &Slot::job) == 0; });
    return waiting != jobs_.end() && running_.size() < options_.slots ? *waiting : nullptr;
  }

  /// Takes the slot that shares the most with the prompt, unless that would waste most of what it holds and there is
  /// room for another. Returns the tokens reused.
  size_t seat(const std::shared_ptr<JobState>& job) {
    // A step that had no memory to list its jobs could not fail them, and would be tried again for ever.
    for (std::list<Flight>* flights : {&flights_, &spare_}) {
      for (Flight& flight : *flights) flight.reserve(running_.size() + 1);
    }
    const std::vector<Token>& prompt = job->prompt.tokens;
    const auto shared = [&](const Slot& slot) {
      return slot.cache_salt == job->cache_salt ? slot.track.shared_with(prompt, job->prompt.insets) : 0;
    };
    auto slot = std::ranges::max_element(idle_, {}, shared);
    if (slot == idle_.end() || 2 * shared(*slot) < slot->track.tokens.size()) {
      const auto donor = slot;
      const bool has_room = idle_.size() + running_.size() < options_.slots;
      slot = has_room ? idle_.insert(idle_.end(), Slot{Track(engine_.model())}) : idle_.begin();  // the longest unused
      if (donor != idle_.end() && shared(*donor) >= shared(*slot) + options_.chunk) {
        *slot = {.track = Track(donor->track), .cache_salt = donor->cache_salt};
      }
    }
    Track& track = slot->track;
    track.rewind(shared(*slot));
    slot->cache_salt = job->cache_salt;
    track.tokens.assign(prompt.begin(), prompt.end());
    track.insets = job->prompt.insets;
    track.resume(1);
    slot->job = job;
    running_.splice(running_.end(), idle_, slot);
    return slot->reused = track.valid;
  }

  /// Those that decode are dealt over as many steps as there are ranks, so that each rank always has one to work on.
  void start(Flight& flight, const std::stop_token& stop) {
    const auto decoding = static_cast<size_t>(std::ranges::count_if(running_, &Slot::decoding));
    size_t seats = ceil_div(decoding, engine_.model().info().ranks.size());
    size_t budget = decoding > 0 ? std::min(options_.session.batch, options_.chunk) : options_.session.batch;
    batch_.clear();
    for (Slot& slot : running_) {
      size_t& room = slot.decoding() ? seats : budget;
      if (!slot.ready() || room == 0) continue;
      const Work work = slot.track.next(room, 1);
      flight.push_back({slot.job, &slot, work.outputs > 0});
      batch_.push_back(work);
      room -= work.tokens.size();
    }
    // A step is given up only if nobody else needs it.
    engine_.start(batch_, {.observer = options_.session.observer,
                           .profile = options_.session.profile,
                           .stop = flight.size() == 1 ? flight[0].job->stop_token() : stop});
    for (size_t i = 0; i < flight.size(); ++i) {
      Slot& slot = *flight[i].slot;
      const bool prefilled = !slot.decoding();
      slot.track.valid += batch_[i].tokens.size();
      if (!prefilled) continue;
      slot.job->advance([&](Writer& /*writer*/, const Control& control) {
        slot.track.sequence.checkpoint();
        report(control, slot.track.valid - slot.reused, slot.track.tokens.size() - slot.reused);
      });
    }
  }

  void finish(Flight& flight) {
    const Rows logits = engine_.finish();
    for (size_t row = 0; const Rider& rider : flight) {
      if (!rider.wants_logits) continue;
      rider.job->advance([&](Writer& writer, const Control& /*control*/) {
        Track& track = rider.slot->track;
        const Token token = writer.write(logits[row], track.tokens);
        if (writer.ended()) return;
        track.tokens.push_back(token);
        if (track.sequence.suits(track.tokens.size())) return;
        track.resume(1);  // It is computed again in chunks, like a prompt, so that it holds up nobody.
        rider.slot->reused = 0;
      });
      ++row;
    }
    flight.clear();
  }

  const SchedulerOptions options_;

  std::mutex mutex_;
  std::condition_variable_any arrived_;
  std::list<std::shared_ptr<JobState>> jobs_;  // running and waiting, oldest first

  // The thread's own.
  Engine engine_;
  std::list<Slot> running_, idle_;     // each in the order of entry
  std::list<Flight> flights_, spare_;  // the steps under way, oldest first; together, one for each rank
  std::vector<Work> batch_;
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
    : batcher_(std::make_unique<detail::Batcher>(model, options)) {}
TFX_CATCH_OUT_OF_MEMORY
catch (const std::system_error& error) {
  throw Error(ErrorCode::out_of_memory, "cannot start the scheduler's thread: {}", error.what());
}
TFX_INLINE Scheduler::Scheduler(Scheduler&&) noexcept = default;
TFX_INLINE Scheduler& Scheduler::operator=(Scheduler&&) noexcept = default;
TFX_INLINE Scheduler::~Scheduler() = default;

TFX_INLINE Job Scheduler::submit(Prompt prompt, const GenerateOptions& options, std::string_view cache_salt) try {
  return Job(batcher_->submit(std::move(prompt), options, cache_salt));
}
TFX_CATCH_OUT_OF_MEMORY

}  // namespace tfx
