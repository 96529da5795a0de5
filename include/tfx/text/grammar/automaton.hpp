#pragma once

#include <algorithm>
#include <memory>
#include <span>
#include <vector>

#include "tfx/text/grammar/char_set.hpp"
#include "tfx/text/jinja/work_budget.hpp"

namespace tfx::detail::grammar {

inline constexpr size_t unbounded = SIZE_MAX;

/// The lengths from `least` to `most`.
struct Lengths {
  size_t least = 0, most = unbounded;

  void narrow(const Lengths& other) { *this = {std::max(least, other.least), std::min(most, other.most)}; }
  bool contains(size_t length) const { return length >= least && length <= most; }
};

/// A deterministic automaton over characters. It starts in state 0.
struct Automaton {
  struct Move {
    uint32_t letter, state;
  };

  std::vector<CharSet> letters;
  std::vector<std::vector<Move>> moves;  ///< by state
  std::vector<bool> accepts;             ///< by state
};

/// The texts of an automaton that have from `least` to `most` characters.
class CountedTexts {
 public:
  CountedTexts(std::shared_ptr<const Automaton> automaton, size_t least, size_t most, WorkBudget& work)
      : automaton_(std::move(automaton)), states_(automaton_->moves.size()), least_(least), most_(most) {
    size_t moves = states_;
    for (const auto& from : automaton_->moves) moves += from.size();
    work.spend(std::min(least + 1, WorkBudget::total) * moves * WorkBudget::step);
    find_shortest();
    for (size_t missing = 1; missing <= least; ++missing) {
      for (uint32_t state = 0; state < states_; ++state) {
        uint32_t best = never;
        for (const auto& move : this->moves(state)) best = std::min(best, shortest(move.state, missing - 1));
        shortest_.push_back(best == never ? never : best + 1);
      }
    }
  }

  const Automaton& automaton() const { return *automaton_; }
  std::span<const Automaton::Move> moves(uint32_t state) const { return automaton_->moves[state]; }

  /// Without an upper bound, there is no need to count past the lower one.
  size_t next_length(size_t length) const { return most_ == unbounded ? std::min(length + 1, least_) : length + 1; }
  bool ends_at(uint32_t state, size_t length) const { return automaton_->accepts[state] && length >= least_; }
  /// Whether a text of `length` characters that has led to `state` begins one of the texts.
  bool can_end_after(uint32_t state, size_t length) const {
    const uint32_t more = shortest(state, least_ - std::min(length, least_));
    return more != never && length + more <= most_;
  }

 private:
  static constexpr uint32_t never = UINT32_MAX;

  /// Returns the length of the shortest way to an accepting state that has at least `missing` characters.
  uint32_t shortest(uint32_t state, size_t missing) const { return shortest_[missing * states_ + state]; }

  void find_shortest() {
    std::vector<std::vector<uint32_t>> sources(states_);
    std::vector<uint32_t> reached;
    shortest_.assign(states_, never);
    for (uint32_t state = 0; state < states_; ++state) {
      for (const auto& move : moves(state)) sources[move.state].push_back(state);
      if (automaton_->accepts[state]) shortest_[reached.emplace_back(state)] = 0;
    }
    for (size_t i = 0; i < reached.size(); ++i) {
      const uint32_t distance = shortest_[reached[i]] + 1;
      for (const uint32_t source : sources[reached[i]]) {
        if (shortest_[source] == never) shortest_[reached.emplace_back(source)] = distance;
      }
    }
  }

  std::shared_ptr<const Automaton> automaton_;
  size_t states_, least_, most_;
  std::vector<uint32_t> shortest_;  // [missing][state]
};

}  // namespace tfx::detail::grammar
