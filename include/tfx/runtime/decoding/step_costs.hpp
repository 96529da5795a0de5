#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>

namespace tfx::detail {

using Seconds = std::chrono::duration<double>;

/// An estimate of how long a step of decoding takes for any number of rows, learned from the steps that have run.
///
/// Each doubling of the rows multiplies the time by a factor of its own. The factors are learned only from how a step
/// differs from the ones just before it, so a growing context or a busy machine moves the level and not the shape.
class StepCosts {
 public:
  StepCosts() {
    // These are about the factors of a dense, quantised model on a CPU. From 32 rows on, arithmetic is all that counts.
    constexpr std::array usual{1.2, 1.25, 1.35, 1.6, 1.8};
    for (size_t i = 0; i < doublings; ++i) log_factors_[i] = std::log(i < usual.size() ? usual[i] : 1.95);
  }

  Seconds of(size_t rows) const { return Seconds(std::exp(predict(distance_to(rows)))); }

  void record(size_t sequences, size_t rows, Seconds time) {
    const PerDoubling distance = distance_to(rows);
    const double measured = std::log(std::max(time.count(), 1e-9)), predicted = predict(distance);
    if (sequences != sequences_) {  // Each sequence reads a state of its own, so the old level says little.
      sequences_ = sequences;
      return follow(distance, measured, 1);
    }
    const double error = std::clamp(measured - predicted, -largest_error, largest_error);
    double norm = 0.25;  // It keeps small distances from magnifying the noise.
    for (const double part : distance) norm += part * part;
    for (size_t i = 0; i < doublings; ++i) {
      const double weight = std::max(gain, 1 / (1 + evidence_[i]));  // The first steps soon replace the usual factor.
      evidence_[i] += distance[i] * distance[i];
      log_factors_[i] = std::clamp(log_factors_[i] + weight * error * distance[i] / norm, 0.0, largest_log_factor);
    }
    follow(distance, predicted + error, gain);
  }

 private:
  static constexpr size_t doublings = 10;
  static constexpr double gain = 0.3;                // This is the weight of the latest step.
  static constexpr double largest_error = 0.7;       // A step that was interrupted counts as twice as slow at most.
  static constexpr double largest_log_factor = 1.4;  // It is ln 4.

  using PerDoubling = std::array<double, doublings>;

  /// How much more of each doubling lies below `rows` than below the recent steps' rows.
  PerDoubling distance_to(size_t rows) const {
    const double log_rows = std::log2(static_cast<double>(rows));
    PerDoubling distance{};
    for (size_t i = 0; i < doublings; ++i) {
      distance[i] = std::clamp(log_rows - static_cast<double>(i), 0.0, 1.0) - recent_rows_[i];
    }
    return distance;
  }

  double predict(const PerDoubling& distance) const {
    double log_time = recent_log_time_;
    for (size_t i = 0; i < doublings; ++i) log_time += log_factors_[i] * distance[i];
    return log_time;
  }

  void follow(const PerDoubling& distance, double log_time, double weight) {
    for (size_t i = 0; i < doublings; ++i) recent_rows_[i] += weight * distance[i];
    recent_log_time_ += weight * (log_time - recent_log_time_);
  }

  PerDoubling log_factors_{}, evidence_{}, recent_rows_{};
  double recent_log_time_ = 0;
  size_t sequences_ = 0;
};

/// The next step, as far as it has been planned.
struct StepForecast {
  const StepCosts* costs = nullptr;
  size_t rows = 1;
  double tokens = 1;  ///< It is expected to yield this many. A prompt's row counts as one.

  /// What `more_rows` and some work before the step add to its time, in the tokens that this time would yield.
  double price(size_t more_rows, Seconds drafting) const {
    return tokens * ((costs->of(rows + more_rows) + drafting) / costs->of(rows) - 1);
  }
};

}  // namespace tfx::detail
