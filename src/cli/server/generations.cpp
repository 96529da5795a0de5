#include "cli/server/generations.hpp"

#include <random>

namespace cli {

std::string random_id(std::string_view prefix) {
  std::random_device random;
  return fmt::format("{}{:08x}{:08x}{:08x}", prefix, random(), random(), random());
}

Generations::Generations(tfx::Scheduler& scheduler, size_t width, GenerationRequest request, Metrics& metrics)
    : scheduler_(&scheduler), metrics_(&metrics), width_(width), request_(std::move(request)) {
  submit_more();
  ++metrics_->open_requests;
}

Generations::~Generations() {
  for (const Running& one : running_) retire(one);
  --metrics_->open_requests;
}

void Generations::submit_more() {
  const auto submit = request_.scores_prompt ? &tfx::Scheduler::score : &tfx::Scheduler::submit;
  for (; submitted_ < choices() && running_.size() < width_; ++submitted_) {
    const auto& [prompt, echo] = request_.inputs[submitted_ / request_.copies];
    running_.push_back(
        {submitted_, std::invoke(submit, scheduler_, prompt, request_.options, request_.cache_salt), echo});
    if (auto& seed = request_.options.sampling.seed) ++*seed;
  }
}

/// A client pays for a prompt once, however many choices it has.
void Generations::retire(const Running& one) {
  metrics_->count_tokens(one.usage);
  usage_.generated += one.usage.generated;
  usage_.reasoning += one.usage.reasoning;
  usage_.drafted += one.usage.drafted;
  usage_.accepted += one.usage.accepted;
  if (one.index % request_.copies != 0) return;
  usage_.prompt += one.usage.prompt;
  usage_.reused += one.usage.reused;
}

void Generations::follow(const Connected& connected, const std::function<void(size_t, tfx::Completion&)>& receive) {
  for (; !running_.empty(); submit_more()) {
    if (!connected()) throw tfx::Error(tfx::ErrorCode::cancelled, "cancelled");
    // One step advances them all, so it is enough to wait for the oldest.
    std::chrono::milliseconds patience(50);
    for (auto one = running_.begin(); one != running_.end();) {
      tfx::Completion news = one->job.next(std::exchange(patience, {}));
      if (news.reason == tfx::StopReason::cancelled) throw tfx::Error(tfx::ErrorCode::cancelled, "cancelled");
      const bool ended = news.reason != tfx::StopReason::none;
      one->usage = {news.prompt_tokens,  news.reused_tokens,   news.generated_tokens,
                    news.drafted_tokens, news.accepted_tokens, news.reasoning_tokens};
      if (waiting_since_ && (ended || news.generated_tokens > 0)) {
        metrics_->count_first_token(std::chrono::steady_clock::now() - *waiting_since_);
        waiting_since_.reset();
      }
      news.text.insert(0, std::exchange(one->echo, {}));
      receive(one->index, news);
      if (ended) retire(*one);
      one = ended ? running_.erase(one) : std::next(one);
    }
  }
}

}  // namespace cli
