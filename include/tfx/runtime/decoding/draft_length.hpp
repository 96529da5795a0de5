#pragma once

// How many tokens to guess. Nothing here reads a clock or knows a model.

#include <bit>
#include <optional>

#include "tfx/runtime/decoding/step_costs.hpp"

namespace tfx::detail {

/// What one generation has learned of one drafter: how often its guesses are right, and what they cost.
///
/// A guess is judged by its run: the number of tokens in a row that the drafter has had right when it comes to that
/// guess. For lookup, the match counts towards the run.
class DrafterRecord {
 public:
  /// `least_prior` is the chance that a guess is given before any has been checked, unless its run promises more.
  explicit DrafterRecord(double least_prior = 0) : least_prior_(least_prior) {}

  double chance(size_t run) const {
    constexpr double prior_weight = 3;
    const Tally& tally = tallies_[class_of(run)];
    const double prior = std::max(least_prior_, static_cast<double>(run) / static_cast<double>(run + 4));
    return (tally.right + prior_weight * prior) / (tally.checked + prior_weight);
  }

  void record_guess(size_t run, bool right) {
    constexpr double kept = 1 - 1.0 / 48;  // About the last 48 guesses of a class count.
    Tally& tally = tallies_[class_of(run)];
    tally = {kept * tally.right + (right ? 1 : 0), kept * tally.checked + 1};
  }

  Seconds time_for(size_t guesses) const { return guess_time_.value_or(Seconds(0)) * static_cast<double>(guesses); }

  /// A call is often slow by accident and never fast by accident, so the estimate falls sooner than it rises.
  void record_time(size_t guesses, Seconds time) {
    const Seconds each = time / static_cast<double>(guesses), before = guess_time_.value_or(each);
    guess_time_ = (before + std::min(each, 1.5 * before + Seconds(1e-6))) / 2;
  }

 private:
  struct Tally {
    double right = 0, checked = 0;
  };

  static constexpr size_t longest_run = 64;

  /// Each run below 4 is a class, and so is each doubling from there on.
  static size_t class_of(size_t run) {
    return run < 4 ? run : size_t{1} + static_cast<unsigned char>(std::bit_width(std::min(run, longest_run)));
  }

  double least_prior_;
  std::array<Tally, 9> tallies_{};
  std::optional<Seconds> guess_time_;
};

/// The choice of each draft's length in one generation: the one that promises the most tokens per second.
///
/// Estimates can be wrong, so it also keeps a balance, in tokens, of what guessing has gained and cost. It risks no
/// more than that balance, to which each round adds a small allowance. This bounds the loss if every guess is wrong.
class DraftLength {
 public:
  static constexpr double allowance = 0.015, opening_balance = 2;

  /// What a drafter could give in this round.
  struct Offer {
    const DrafterRecord* record = nullptr;
    size_t run = 0;  ///< This is the run of its first guess.
    size_t most = 0;

    double expected_tokens(size_t length) const {
      double tokens = 0, chance = 1;
      for (size_t i = 0; i < length; ++i) tokens += chance *= record->chance(run + i);
      return tokens;
    }
  };

  struct Plan {
    size_t length = 0;
    double speedup = 1;     ///< It is that of the whole step.
    size_t affordable = 0;  ///< The balance covers this many wrong guesses.
  };

  Plan plan(const Offer& offer, const StepForecast& step) const {
    Plan best;
    double tokens = 0, chance = 1;
    for (size_t length = 1; length <= offer.most; ++length) {
      const double price = step.price(length, offer.record->time_for(length));
      if (price > balance_) break;
      tokens += chance *= offer.record->chance(offer.run + length - 1);
      const double speedup = (step.tokens + tokens) / (step.tokens + price);
      if (speedup > best.speedup) best = {length, speedup};
      best.affordable = length;
    }
    return best;
  }

  /// Returns the planned length or, now and then, another, as only a trial corrects an estimate. An empty draft shows
  /// what a plain step costs. A longer draft shows whether more would pay, and is repeated at once if it has paid.
  size_t choose(const Offer& offer, const StepForecast& step) {
    if (drafts_in_a_row_ == probe_interval) return drafts_in_a_row_ = 0;
    const Plan best = plan(offer, step);
    size_t length = best.length;
    if (++rounds_since_probe_ >= probe_interval && best.affordable > length) {
      rounds_since_probe_ = 0;
      length = std::min(2 * length + 1, best.affordable);
      if (step.price(length, offer.record->time_for(length)) < static_cast<double>(length)) probe_ = length;
    }
    drafts_in_a_row_ = length > 0 ? drafts_in_a_row_ + 1 : 0;
    return length;
  }

  /// Books the rows that guessing adds to a step, and the drafter's time. The debt is limited, so that one interrupted
  /// call does not end guessing for good.
  void charge(const StepForecast& step, size_t rows, Seconds drafting) {
    balance_ = std::max(balance_ - step.price(rows, drafting), -opening_balance);
  }

  /// Ends a round, whether or not it had guesses.
  void credit(size_t accepted) {
    balance_ = std::min(balance_ + allowance + static_cast<double>(accepted), largest_balance);
    if (probe_ > 0 && accepted == probe_) rounds_since_probe_ = probe_interval;
    probe_ = 0;
  }

 private:
  static constexpr size_t probe_interval = 32;
  static constexpr double largest_balance = 24;  // Old gains must not pay for a long run of losses.

  double balance_ = opening_balance;
  size_t rounds_since_probe_ = 0, drafts_in_a_row_ = 0;
  size_t probe_ = 0;  // This is the length of the present round's draft, if that is a trial which can pay.
};

}  // namespace tfx::detail
