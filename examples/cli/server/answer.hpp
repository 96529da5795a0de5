#pragma once

#include <list>
#include <tfx/runtime/scheduler.hpp>

#include "cli/server/requests.hpp"

namespace cli {

/// The generations of one request, as OpenAI's objects. Its end cancels them.
/// At most `width` are in the scheduler at once, so a batch of any size takes turns with other requests.
class Answer {
 public:
  Answer(const Served& served, tfx::Scheduler& scheduler, size_t width, GenerationRequest request);

  bool streams() const { return request_.stream; }

  // Both give up when the client has gone.
  Json whole(const Connected& connected);
  void stream(const Connected& connected, const std::function<void(const Json&)>& send);

 private:
  /// What one choice has had so far.
  struct Progress {
    size_t calls = 0, text_bytes = 0;
  };

  struct Running {
    size_t index;
    tfx::Job job;
    std::string echo;  // It is kept until it has been sent.
  };

  size_t choices() const { return request_.inputs.size() * request_.copies; }
  void submit_more();
  /// Passes on the news of all choices, with their indices, as it comes.
  void follow(const Connected& connected, const std::function<void(size_t, tfx::Completion&)>& receive);
  Json choice(size_t index, const tfx::Completion& news, Progress& progress) const;
  Json message(const tfx::Completion& news, Progress& progress) const;
  Json chat_logprobs(const std::vector<tfx::Logprobs>& all) const;
  Json text_logprobs(const std::vector<tfx::Logprobs>& all, Progress& progress) const;
  std::string_view spelling(tfx::Token token) const;
  Json envelope(Json listed) const;
  Json usage() const;

  const Served* served_;
  tfx::Scheduler* scheduler_;
  size_t width_, submitted_ = 0;
  GenerationRequest request_;
  std::list<Running> running_;  // The oldest is first.
  std::string id_;
  int64_t created_;
  size_t prompt_tokens_ = 0, reused_tokens_ = 0, generated_tokens_ = 0, drafted_tokens_ = 0, accepted_tokens_ = 0;
};

}  // namespace cli
