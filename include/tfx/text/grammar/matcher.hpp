#pragma once

#include <queue>

#include "tfx/text/grammar/program.hpp"
#include "tfx/text/grammar/stacks.hpp"

namespace tfx::detail::grammar {

/// A matcher that follows all readings of a text at once. Each set of readings is numbered when it is first met, and
/// each of its moves is worked out when it is first made, so that from then on a byte costs one look into a table.
class Matcher {
 public:
  using State = uint32_t;
  static constexpr State dead = 0;

  explicit Matcher(Program program)
      : program_(std::move(program)), classes_(program_.classes()), stacks_(program_.may_return) {
    number({});
  }
  Matcher(const Matcher&) = delete;
  Matcher& operator=(const Matcher&) = delete;
  ~Matcher() = default;

  State start() {
    Tops open;
    resume(open, 0, stacks_.number({{finished, Stacks::none}}));
    return close(std::move(open));
  }

  State after(State state, uint8_t byte) {
    const State known = moves_[state * classes_ + program_.byte_class[byte]];
    return known != unknown ? known : find_move(state, byte);
  }
  State after(State state, std::string_view text) {
    for (const char byte : text) state = after(state, static_cast<uint8_t>(byte));
    return state;
  }

  bool can_end(State state) const { return state != dead && states_[state]->back().first == finished; }
  bool can_continue(State state) const { return state != dead && states_[state]->front().first != finished; }

  /// Starts a new budget of work. If the tables have grown large, it forgets all states but this one, which gets
  /// another number, and returns true.
  bool renew(State& state) {
    constexpr size_t most_entries = size_t{1} << 22;
    stacks_.renew();
    if (moves_.size() + 2 * readings_ < most_entries) return false;
    Readings kept = *states_[state];
    numbers_.clear();
    states_.clear();
    moves_.clear();
    readings_ = 0;
    number({});
    state = number(std::move(kept));
    return true;
  }

 private:
  using Place = Stacks::Place;
  using Tops = Stacks::Tops;
  /// Each reading is a place in the program, and the stacks of places to return to.
  using Readings = Stacks::Tops;

  /// A reading that stands before a rule of this rank.
  struct Call {
    uint32_t rank;
    Place place;
    Stacks::Set below;

    bool operator<(const Call& other) const { return rank < other.rank; }
  };

  static constexpr State unknown = UINT32_MAX;
  /// It lies at the bottom of every stack.
  static constexpr Place finished = UINT32_MAX;

  State number(Readings readings) {
    const auto [entry, fresh] = numbers_.try_emplace(std::move(readings), states_.size());
    if (fresh) {
      states_.push_back(&entry->first);
      moves_.resize(moves_.size() + classes_, unknown);
      readings_ += entry->first.size();
    }
    return entry->second;
  }

  /// The move is also that of the bytes around this one which no reading tells from it.
  [[gnu::noinline]] State find_move(State state, uint8_t byte) {
    Tops moved;
    int low = 0, high = UINT8_MAX;
    for (const auto& [place, below] : *states_[state]) {
      if (place == finished) break;
      const Symbol& symbol = program_.symbols[place];
      low = std::max(low, byte > symbol.high ? symbol.high + 1 : byte >= symbol.low ? symbol.low : 0);
      high = std::min(high, byte < symbol.low ? symbol.low - 1 : byte <= symbol.high ? symbol.high : UINT8_MAX);
      if (symbol.low <= byte && byte <= symbol.high) resume(moved, place + 1, below);
    }
    const State next = moved.empty() ? dead : close(std::move(moved));
    State* moves = &moves_[state * classes_];
    std::fill(moves + program_.byte_class[static_cast<size_t>(low)],
              moves + program_.byte_class[static_cast<size_t>(high)] + 1, next);
    return next;
  }

  /// Adds the readings that go on at `place`. If the rest of its option can be empty, those that return are added now,
  /// so no later step has to walk down a stack.
  void resume(Tops& tops, Place place, Stacks::Set below) {
    if (program_.symbols[place].kind != Symbol::end) stacks_.add(tops, place, below);
    if (program_.may_return[place]) stacks_.add_all(tops, below);
  }

  /// Enters rules until every reading stands before a byte, or is finished. A rule waits for all that can begin with
  /// it, and is then entered once, with the stacks of all its callers.
  State close(Tops open) {
    Tops ready;
    std::priority_queue<Call> calls;
    // It returns whether the symbol may be skipped. `entered` is the rule that is being entered, which may loop.
    const auto visit = [&](Place place, Stacks::Set below, uint32_t entered) -> bool {
      stacks_.spend(1);
      if (place == finished || program_.symbols[place].kind == Symbol::bytes) {
        ready.emplace_back(place, below);
        return false;
      }
      const Symbol& symbol = program_.symbols[place];
      if (symbol.kind == Symbol::end || symbol.index == entered) return false;
      calls.push({program_.ranks[symbol.index], place, below});
      return program_.can_be_empty[symbol.index];
    };

    stacks_.merge(open);
    for (auto next = open.begin(); next != open.end();) {
      auto [place, below] = *next++;
      while (visit(place++, below, UINT32_MAX)) {
        if (next != open.end() && next->first == place) below = stacks_.unite(below, next++->second);
      }
    }
    for (Tops returns; !calls.empty(); returns.clear()) {
      const uint32_t rule = program_.symbols[calls.top().place].index;
      for (; !calls.empty() && calls.top().rank == program_.ranks[rule]; calls.pop()) {
        resume(returns, calls.top().place + 1, calls.top().below);
      }
      stacks_.merge(returns);
      const Stacks::Set below = stacks_.number(returns);
      for (Place place : program_.options_of(rule)) {
        while (visit(place, below, rule)) ++place;
      }
    }
    stacks_.merge(ready);
    return number(std::move(ready));
  }

  Program program_;  // It grows by the counted rules that the text comes to.
  size_t classes_;
  Stacks stacks_;
  std::unordered_map<Readings, State, Stacks::Hash> numbers_;
  std::vector<const Readings*> states_;
  std::vector<State> moves_;  // [state][class of byte]
  size_t readings_ = 0;
};

}  // namespace tfx::detail::grammar
