#pragma once

#include <list>
#include <tfx/runtime/scheduler.hpp>

#include "cli/server/metrics.hpp"
#include "cli/server/requests.hpp"

namespace cli {

/// Returns the prefix, and 24 random hexadecimal digits.
std::string random_id(std::string_view prefix);

/// Sends one event of a stream. An empty name is none.
using SendEvent = std::function<void(std::string_view name, const Json& data)>;

/// The generations of one request, in any protocol. Its end cancels them.
/// At most `width` are in the scheduler at once, so a batch of any size takes turns with other requests.
class Generations {
 public:
  Generations(tfx::Scheduler& scheduler, size_t width, GenerationRequest request, Metrics& metrics);
  Generations(const Generations&) = delete;
  Generations& operator=(const Generations&) = delete;
  ~Generations();

  const GenerationRequest& request() const { return request_; }
  size_t choices() const { return request_.inputs.size() * request_.copies; }
  /// It is whole once `follow` has returned.
  const Usage& usage() const { return usage_; }

  /// Passes on the news of all choices, with their indices, as it comes. It gives up when the client has gone.
  void follow(const Connected& connected, const std::function<void(size_t, tfx::Completion&)>& receive);

 private:
  struct Running {
    size_t index;
    tfx::Job job;
    std::string echo;  // It is kept until it has been sent.
    Usage usage{};
  };

  void submit_more();
  void retire(const Running& one);

  tfx::Scheduler* scheduler_;
  Metrics* metrics_;
  size_t width_, submitted_ = 0;
  GenerationRequest request_;
  std::list<Running> running_;  // The oldest is first.
  Usage usage_;
  std::optional<std::chrono::steady_clock::time_point> waiting_since_ = std::chrono::steady_clock::now();
};

}  // namespace cli
