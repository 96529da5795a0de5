#pragma once

#include <unordered_map>
#include <unordered_set>

#include "tfx/text/grammar/program.hpp"

namespace tfx::detail::grammar {

/// Follows all readings of a text at once. Each set of readings is numbered when it is first met, and each of its moves
/// is worked out when it is first made, so that from then on a byte costs one look into a table.
class Matcher {
 public:
  using State = uint32_t;
  static constexpr State dead = 0;

  explicit Matcher(const Program& program) : program_(&program), classes_(program.classes()) { number({}); }

  State start() { return close({reading(0, bottom)}); }

  State after(State state, uint8_t byte) {
    const State known = moves_[state * classes_ + program_->byte_class[byte]];
    return known != unknown ? known : find_move(state, byte);
  }
  State after(State state, std::string_view text) {
    for (const char byte : text) state = after(state, static_cast<uint8_t>(byte));
    return state;
  }

  bool can_end(State state) const { return state != dead && states_[state]->back() == finished; }
  bool can_continue(State state) const { return state != dead && states_[state]->front() != finished; }

  /// Starts a new allowance of work. If the tables have grown large, it forgets all states but this one, which gets
  /// another number, and returns true.
  bool renew(State& state) {
    constexpr size_t most_entries = size_t{1} << 22;
    work_ = 0;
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
  /// A place in the program, and the stack of places to return to.
  using Reading = uint64_t;
  using Readings = std::vector<Reading>;

  static constexpr State unknown = UINT32_MAX;
  static constexpr uint32_t bottom = 0;
  static constexpr Reading finished = UINT64_MAX;
  static constexpr size_t max_work = size_t{1} << 21, max_stacks = size_t{1} << 21;

  static Reading reading(uint32_t place, uint32_t stack) { return uint64_t{stack} << 32 | place; }
  static uint32_t place_of(Reading reading) { return static_cast<uint32_t>(reading); }
  static uint32_t stack_of(Reading reading) { return static_cast<uint32_t>(reading >> 32); }

  uint32_t push(Reading resume) {
    const auto [entry, fresh] = stack_numbers_.try_emplace(resume, stacks_.size());
    if (fresh) stacks_.push_back(resume);
    return entry->second;
  }

  State number(Readings readings) {
    const auto [entry, fresh] = numbers_.try_emplace(std::move(readings), states_.size());
    if (fresh) {
      states_.push_back(&entry->first);
      moves_.resize(moves_.size() + classes_, unknown);
      readings_ += entry->first.size();
    }
    return entry->second;
  }

  [[gnu::noinline]] State find_move(State state, uint8_t byte) {
    Readings moved;
    for (const Reading each : *states_[state]) {
      if (each == finished) break;
      const Symbol& symbol = program_->symbols[place_of(each)];
      if (symbol.low <= byte && byte <= symbol.high) moved.push_back(each + 1);
    }
    const State next = moved.empty() ? dead : close(std::move(moved));
    return moves_[state * classes_ + program_->byte_class[byte]] = next;
  }

  /// Enters and leaves rules until every reading stands before a byte, or is finished.
  State close(Readings open) {
    Readings ready;
    std::unordered_set<Reading> seen;
    while (!open.empty()) {
      const Reading each = open.back();
      open.pop_back();
      if (++work_ > max_work || stacks_.size() > max_stacks) {
        throw Error(ErrorCode::unsupported, "the grammar is too ambiguous to follow");
      }
      const Symbol* symbol = &program_->symbols[place_of(each)];
      if (symbol->kind == Symbol::bytes) {
        ready.push_back(each);
      } else if (symbol->kind == Symbol::end) {
        stack_of(each) == bottom ? ready.push_back(finished) : open.push_back(stacks_[stack_of(each)]);
      } else if (seen.insert(each).second) {
        const uint32_t stack = symbol[1].kind == Symbol::end ? stack_of(each) : push(each + 1);
        for (const uint32_t option : program_->options[symbol->index]) open.push_back(reading(option, stack));
      }
    }
    std::ranges::sort(ready);
    ready.erase(std::ranges::unique(ready).begin(), ready.end());
    return number(std::move(ready));
  }

  const Program* program_;
  size_t classes_;
  std::vector<Reading> stacks_{finished};  // where each returns to
  std::unordered_map<Reading, uint32_t> stack_numbers_;
  std::map<Readings, State> numbers_;
  std::vector<const Readings*> states_;
  std::vector<State> moves_;  // [state][class of byte]
  size_t readings_ = 0, work_ = 0;
};

}  // namespace tfx::detail::grammar
