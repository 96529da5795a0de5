#pragma once

// What `/metrics` shows, in Prometheus's text format.

#include <fmt/format.h>

#include <array>
#include <atomic>
#include <chrono>

namespace cli {

/// The tokens of some generations.
struct Usage {
  size_t prompt = 0, reused = 0, generated = 0, drafted = 0, accepted = 0, reasoning = 0;
};

/// Any thread may count, and print.
class Metrics {
 public:
  std::atomic<int64_t> open_requests = 0;  ///< These generate, or wait for a slot.

  void count_response(int status) { ++responses_.at(static_cast<size_t>(status) % responses_.size()); }

  void count_tokens(const Usage& usage) {
    prompt_ += usage.prompt;
    reused_ += usage.reused;
    generated_ += usage.generated;
    drafted_ += usage.drafted;
    accepted_ += usage.accepted;
  }

  void count_first_token(std::chrono::duration<double> wait) {
    for (size_t i = 0; i < wait_bounds.size(); ++i) waits_[i] += wait.count() <= wait_bounds[i] ? 1 : 0;
    waited_ += wait.count();
  }

  std::string text() const {
    std::string all;
    const auto begin = [&](std::string_view name, std::string_view type, std::string_view help) {
      all += fmt::format("# HELP tfx_{0} {1}\n# TYPE tfx_{0} {2}\n", name, help, type);
    };
    const auto counter = [&](std::string_view name, std::string_view help, size_t value) {
      begin(name, "counter", help);
      all += fmt::format("tfx_{} {}\n", name, value);
    };
    counter("prompt_tokens_total", "Tokens of prompts, cached ones included.", prompt_);
    counter("cached_tokens_total", "Tokens of prompts that were not computed again.", reused_);
    counter("generated_tokens_total", "Tokens generated.", generated_);
    counter("drafted_tokens_total", "Tokens guessed in speculation.", drafted_);
    counter("accepted_tokens_total", "Guesses that were right.", accepted_);

    begin("open_requests", "gauge", "Requests that generate or wait for a slot.");
    all += fmt::format("tfx_open_requests {}\n", open_requests.load());

    begin("responses_total", "counter", "HTTP responses, by status.");
    for (size_t status = 0; status < responses_.size(); ++status) {
      if (const size_t count = responses_[status])
        all += fmt::format("tfx_responses_total{{status=\"{}\"}} {}\n", status, count);
    }

    begin("first_token_seconds", "histogram", "The time from a request's prompt to the start of its answer.");
    for (size_t i = 0; i < wait_bounds.size(); ++i) {
      const std::string bound = i + 1 < wait_bounds.size() ? fmt::to_string(wait_bounds[i]) : "+Inf";
      all += fmt::format("tfx_first_token_seconds_bucket{{le=\"{}\"}} {}\n", bound, waits_[i].load());
    }
    return all + fmt::format("tfx_first_token_seconds_sum {}\ntfx_first_token_seconds_count {}\n", waited_.load(),
                             waits_.back().load());
  }

 private:
  static constexpr std::array<double, 8> wait_bounds{0.1, 0.3, 1,   3,
                                                     10,  30,  100, std::numeric_limits<double>::infinity()};

  std::atomic<size_t> prompt_ = 0, reused_ = 0, generated_ = 0, drafted_ = 0, accepted_ = 0;
  std::array<std::atomic<size_t>, 600> responses_{};
  std::array<std::atomic<size_t>, wait_bounds.size()> waits_{};
  std::atomic<double> waited_ = 0;
};

}  // namespace cli
