#pragma once

#include "tfx/backend/operations/shortlist.hpp"
#include "tfx/runtime/decoding/decode_loop.hpp"

namespace tfx::detail {

TFX_INLINE DecodeLoop::DecodeLoop(const Model& model, SessionOptions options, size_t chunk)
    : options_(with_defaults(std::move(options), model)),
      chunk_(std::min(chunk, options_.batch)),
      engine_(model, options_.pool, options_.adapters),
      steps_(model.info().ranks.size()) {
  if (const auto predictor = model.predictor()) predictor_engine_ = std::make_unique<Engine>(*predictor, options_.pool);
}

TFX_INLINE void DecodeLoop::turn(std::span<Request* const> requests, const std::stop_token& stop) {
  StepForecast step = forecast(requests);
  for (Request* request : requests) {
    if (!request->in_round_) request->attempt([&] { begin_round(*request, requests.size(), step); });
  }
  if (started_ - finished_ < steps_.size() && start_step(requests, stop)) return;
  if (finished_ < started_) finish_step();
}

TFX_INLINE void DecodeLoop::run_round(std::span<Request* const> requests, const std::stop_token& stop) {
  const auto has_failed = [](const Request* request) { return request->failure != nullptr; };
  do {
    turn(requests, stop);
  } while (std::ranges::any_of(requests, &Request::in_round_) && std::ranges::none_of(requests, has_failed));
  while (finished_ < started_) finish_step();
  const auto failed = std::ranges::find_if(requests, has_failed);
  if (failed != requests.end()) std::rethrow_exception((*failed)->failure);
}

/// The next step, before anything is guessed.
TFX_INLINE StepForecast DecodeLoop::forecast(std::span<Request* const> requests) const {
  size_t decoding = 0, waiting = 0;
  for (const Request* request : requests) {
    if (request->over()) continue;
    request->decoding ? ++decoding : waiting += request->history->pending();
  }
  const size_t rows = std::max<size_t>(ceil_div(decoding, steps_.size()) + std::min(waiting, chunk_), 1);
  return {&costs_, rows, static_cast<double>(rows)};
}

TFX_INLINE void DecodeLoop::begin_round(Request& request, size_t request_count, StepForecast& step) {
  // Planning must not allocate: a step that could not list its requests could not fail them either.
  batch_.reserve(request_count);
  for (StepUnderWay& place : steps_) place.parts.reserve(request_count);

  request.append_input();
  TokenHistory& history = *request.history;
  if (const size_t replayed = history.resume(request.outputs); replayed > 0) {
    note(options_.log, LogLevel::info, "computing {} tokens again, as their state cannot be kept", replayed);
  }
  if (!request.decoding) request.reused_tokens = history.computed;
  request.append_guesses(step);
  request.in_round_ = history.pending() > 0;
}

/// The requests that decode are dealt over as many steps as there are ranks, so that each rank always has one to work
/// on. The others share a budget of tokens, in order.
TFX_INLINE void DecodeLoop::plan_step(std::span<Request* const> requests, std::vector<Part>& parts) {
  const auto is_active = [](const Request* request) { return request->in_round_ && !request->over(); };
  // One that has much to compute again takes its turn with the prompts, so that it holds up nobody.
  const auto decodes = [&](const Request* request) {
    return is_active(request) && request->decoding && request->history->pending() <= std::max(chunk_, request->outputs);
  };
  size_t places = ceil_div(static_cast<size_t>(std::ranges::count_if(requests, decodes)), steps_.size());
  size_t budget = places > 0 ? chunk_ : options_.batch;
  parts.clear();
  batch_.clear();
  for (Request* request : requests) {
    if (!is_active(request) || request->history->pending() == 0) continue;
    if (!parts.empty() && request->hidden_states != parts[0].request->hidden_states) continue;
    const bool takes_place = decodes(request);
    size_t& room = takes_place ? places : budget;
    if (room == 0) continue;
    Work& work = batch_.emplace_back(request->history->next_chunk(takes_place ? chunk_ : budget, request->outputs));
    if (work.outputs > 0) work.guesses = request->guesses;
    parts.push_back({request, work.outputs, work.tokens.size() == request->history->pending()});
    room -= takes_place ? 1 : std::min(room, work.tokens.size());
  }
}

/// Makes the planned step leave its hidden states with the predictors that follow it.
TFX_INLINE void DecodeLoop::add_captures(std::span<const Part> parts) {
  for (size_t i = 0; i < parts.size(); ++i) {
    TokenHistory& history = *parts[i].request->history;
    if (!history.predictor) continue;
    batch_[i].capture =
        history.predictor->capture(*predictor_engine_, history.tokens, history.computed, batch_[i].tokens.size());
  }
}

/// Returns 0 if the step has to bring all the logits to the host.
TFX_INLINE size_t DecodeLoop::shortlist_for(std::span<const Part> parts) const {
  const ModelInfo& info = model().info();
  if (!info.plan.shortlists || info.ranks.size() > 1) return 0;
  size_t length = 0;
  for (const Part& part : parts) length = std::max(length, part.outputs > 0 ? part.request->least_shortlist() : 0);
  return length <= std::min(op::Shortlist::longest, info.vocabulary) ? length : 0;
}

/// Returns whether any request had tokens to compute.
TFX_INLINE bool DecodeLoop::start_step(std::span<Request* const> requests, const std::stop_token& stop) {
  StepUnderWay& step = steps_[started_ % steps_.size()];
  std::vector<Part>& parts = step.parts;
  plan_step(requests, parts);
  if (parts.empty()) return false;

  step.decoded_rows = 0;
  if (std::ranges::all_of(parts, [](const Part& part) { return part.request->decoding; })) {
    for (const Work& work : batch_) step.decoded_rows += work.tokens.size();
  }

  const Request& first = *parts[0].request;
  std::exception_ptr failure;
  try {
    add_captures(parts);
    step.shortlist = shortlist_for(parts);
    step.start = std::chrono::steady_clock::now();
    engine_.start(batch_, {.hidden_states = first.hidden_states,
                           .observer = options_.observer,
                           .profile = options_.profile,
                           .stop = parts.size() == 1 && first.stop.stop_possible() ? first.stop : stop,
                           .shortlist = step.shortlist});
  } catch (...) {
    failure = std::current_exception();
  }
  if (failure) {
    fail_all(parts, std::move(failure));
    return true;
  }

  ++started_;
  for (size_t i = 0; i < parts.size(); ++i) {
    Request& request = *parts[i].request;
    ++request.steps_under_way_;
    request.history->computed += batch_[i].tokens.size();
    if (!request.decoding || !parts[i].ends_round) request.attempt([&] { after_chunk(request); });
  }
  return true;
}

TFX_INLINE void DecodeLoop::after_chunk(Request& request) {
  TokenHistory& history = *request.history;
  if (history.pauses.contains(history.computed)) {
    state_of(history.sequence).checkpoint(history.computed == history.lasting_pause);
  }
  if (history.pending() == 0) history.pauses.clear();
  // A step that is stopped midway spoils the state of recurrent layers, so they get a place to go back to.
  if (history.pending() > 0 ? request.stop.stop_possible() : request.checkpoint_prompt) history.sequence.checkpoint();
  if (request.decoding) return;
  request.report_progress(history.computed - request.reused_tokens, history.tokens.size() - request.reused_tokens);
}

TFX_INLINE void DecodeLoop::finish_step() {
  const StepUnderWay& step = steps_[finished_++ % steps_.size()];
  const std::vector<Part>& parts = step.parts;
  Rows rows;
  std::exception_ptr failure;
  try {
    rows = engine_.finish();
  } catch (...) {
    failure = std::current_exception();
  }
  for (const Part& part : parts) {
    --part.request->steps_under_way_;
    if (part.ends_round) part.request->in_round_ = false;
  }
  if (failure) return fail_all(parts, std::move(failure));

  // Sampling costs the same for each token with or without guesses, so it does not count towards the step's time.
  Seconds time = std::chrono::steady_clock::now() - step.start;
  for (size_t row = 0; const Part& part : parts) {
    if (part.outputs == 0) continue;
    part.request->attempt([&] {
      const Rows own = rows.slice(row, part.outputs);
      step.shortlist > 0 ? part.request->consume_shortlists(own) : part.request->consume(own);
      time += roll_back(*part.request);
    });
    row += part.outputs;
  }
  if (step.decoded_rows > 0) costs_.record(parts.size(), step.decoded_rows, time);
}

/// Takes the wrong guesses out of the sequence, while the engine still has what that needs. Returns how long it took.
TFX_INLINE Seconds DecodeLoop::roll_back(Request& request) {
  if (request.guesses == 0) return {};
  const auto start = std::chrono::steady_clock::now();
  engine_.roll_back(request.history->sequence, request.history->computed);
  return std::chrono::steady_clock::now() - start;
}

/// The last request takes this thread's reference to the exception, for the reason that `JobState::abandon` gives.
TFX_INLINE void DecodeLoop::fail_all(std::span<const Part> parts, std::exception_ptr failure) {
  for (const Part& part : parts) {
    part.request->attempt(
        [&] { std::rethrow_exception(&part == &parts.back() ? std::exchange(failure, {}) : failure); });
  }
}

}  // namespace tfx::detail
