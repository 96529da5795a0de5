#pragma once

#include "tfx/runtime/decoding/request.hpp"
#include "tfx/runtime/session/session_options.hpp"

namespace tfx::detail {

/// The loop that turns requests into steps of an `Engine`: it cuts prompts into chunks, batches them with the requests
/// that are decoding, and keeps every rank of a pipeline busy. It has no thread and keeps no list of requests, so it
/// works only while its owner calls it.
class DecodeLoop {
 public:
  /// `chunk` is the most prompt tokens in a step while any request is decoding.
  DecodeLoop(const Model& model, SessionOptions options, size_t chunk = SIZE_MAX);

  const Engine& engine() const { return engine_; }
  /// The engine of the model's predictor, which must exist. All requests share it.
  Engine& predictor_engine() const { return *predictor_engine_; }
  const Model& model() const { return engine_.model(); }
  /// These always have a pool and a batch size.
  const SessionOptions& options() const { return options_; }

  /// Starts a step for these requests if it can, and otherwise finishes the oldest step that is under way. It does not
  /// throw: a failure goes to the requests that it concerns. `stop` ends a step that several of them share.
  void turn(std::span<Request* const> requests, const std::stop_token& stop = {});

  /// Turns until every request has ended a round, or one has failed. It then throws that failure. Either way, no step
  /// is left under way.
  void run_round(std::span<Request* const> requests, const std::stop_token& stop = {});
  void run_round(Request& request) { run_round(std::array{&request}); }

 private:
  /// A request's part in a step that has started.
  struct Part {
    Request* request;
    size_t outputs;
    bool ends_round;
  };

  struct StepUnderWay {
    std::vector<Part> parts;
    size_t decoded_rows = 0;  ///< It is 0 if the step has a prompt's rows too, as its time then tells nothing.
    size_t shortlist = 0;
    std::chrono::steady_clock::time_point start;
  };

  StepForecast forecast(std::span<Request* const> requests) const;
  void begin_round(Request& request, size_t request_count, StepForecast& step);
  void plan_step(std::span<Request* const> requests, std::vector<Part>& parts);
  void add_captures(std::span<const Part> parts);
  size_t shortlist_for(std::span<const Part> parts) const;
  bool start_step(std::span<Request* const> requests, const std::stop_token& stop);
  void finish_step();
  Seconds roll_back(Request& request);
  static void after_chunk(Request& request);
  static void fail_all(std::span<const Part> parts, std::exception_ptr failure);

  SessionOptions options_;
  size_t chunk_;
  Engine engine_;
  std::unique_ptr<Engine> predictor_engine_;
  std::vector<Work> batch_;
  std::vector<StepUnderWay> steps_;  // This is a ring, with a place for each rank.
  size_t started_ = 0, finished_ = 0;
  StepCosts costs_;
};

}  // namespace tfx::detail

#ifndef TFX_COMPILED
#include "tfx/runtime/decoding/decode_loop-inl.hpp"
#endif
