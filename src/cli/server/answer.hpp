#pragma once

#include "cli/server/call_stream.hpp"
#include "cli/server/generations.hpp"

namespace cli {

/// The answer to a request for chat completions or completions, as OpenAI's objects.
///
/// The answers of all protocols have these public members. `whole` and `stream` give up when the client has gone.
class Answer {
 public:
  Answer(const Served& served, Generations& generations);

  Json whole(const Connected& connected);
  void stream(const Connected& connected, const SendEvent& send);
  /// Ends a stream that has failed.
  static void fail(const HttpError& error, const SendEvent& send) { send({}, error.body()); }
  /// What follows the last event of a stream that has not failed.
  static constexpr std::string_view closing = "data: [DONE]\n\n";

 private:
  /// What one choice has had so far.
  struct Progress {
    CallStream calls;
    size_t text_bytes = 0, tokens = 0;
  };

  Progress no_progress() const { return {{request_->most_calls, request_->stream}}; }
  Json choice(size_t index, const tfx::Completion& news, Progress& progress) const;
  Json message(const tfx::Completion& news, Progress& progress) const;
  Json chat_logprobs(const std::vector<tfx::Logprobs>& all) const;
  Json text_logprobs(size_t index, const std::vector<tfx::Logprobs>& all, Progress& progress) const;
  std::string_view spelling(tfx::Token token) const;
  Json envelope(Json listed) const;
  Json usage() const;

  const Served* served_;
  Generations* generations_;
  const GenerationRequest* request_;
  std::string id_;
  int64_t created_ = std::time(nullptr);
};

}  // namespace cli
