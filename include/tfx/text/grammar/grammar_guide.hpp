#pragma once

#include "tfx/text/calls/call_rules.hpp"
#include "tfx/text/calls/patterns.hpp"
#include "tfx/text/grammar/matcher.hpp"
#include "tfx/text/tokenizer/token_index.hpp"

namespace tfx::detail::grammar {

/// A state's tokens take one walk through the vocabulary, and most text returns to a few states again and again. Inside
/// a string, where a count makes every state new, the walk leaves out the plain tokens.
class GrammarGuide final : public TextGuide {
 public:
  GrammarGuide(const Program& program, Tokenizer tokenizer)
      : tokenizer_(std::move(tokenizer)),
        index_(&token_index(tokenizer_)),
        matcher_(program),
        state_(matcher_.start()) {}

  /// Lets the control tokens that `is_marker` picks stand for their spellings.
  template <class IsMarker>
  void allow_markers(const IsMarker& is_marker) {
    for (const Token token : index_->controls) {
      if (is_marker(tokenizer_.piece(token))) markers_.push_back(token);
    }
  }

  TokenMask allowed() override {
    constexpr size_t most_masks = 256;
    if (!matcher_.can_continue(state_)) return {};
    const bool is_renumbered = matcher_.renew(state_);
    if (is_renumbered) after_plain_.clear();
    if (is_renumbered || masks_.size() >= most_masks) masks_.clear();
    if (!masks_.contains(state_)) masks_[state_] = find_tokens();
    return masks_[state_];
  }

  void accept(Token token) override { follow(tokenizer_.piece(token)); }
  bool can_follow(std::string_view text) override { return matcher_.after(state_, text) != Matcher::dead; }
  void follow(std::string_view text) override { state_ = matcher_.after(state_, text); }

 private:
  using State = Matcher::State;

  std::vector<uint64_t> find_tokens() {
    const std::optional<size_t> room = plain_room();
    std::vector<uint64_t> mask = index_->plain[room.value_or(0)];
    add_tokens(room ? index_->others : index_->all, mask);
    for (const Token token : markers_) {
      if (can_follow(tokenizer_.piece(token))) allow(mask, token);
    }
    if (!matcher_.can_end(state_)) return mask;
    for (const Token token : index_->ends) allow(mask, token);
    return mask;
  }

  void add_tokens(const PieceTrie& trie, std::vector<uint64_t>& mask) {
    mask.push_back(0);  // The spare word takes the nodes without a token, which saves a branch.
    const size_t spare = 64 * mask.size() - 1;
    std::array<State, PieceTrie::max_depth + 1> path{state_};
    for (size_t i = 0; i < trie.nodes.size();) {
      const PieceTrie::Node& node = trie.nodes[i];
      const State next = matcher_.after(path[node.depth], node.byte);
      if (next == Matcher::dead) {
        i = node.after;
        continue;
      }
      path[node.depth + 1U] = next;
      const size_t bit = std::min(static_cast<size_t>(node.token), spare);
      mask[bit / 64] |= uint64_t{1} << bit % 64;
      ++i;
    }
    mask.pop_back();
  }

  /// Returns how many plain characters may follow, if only their number matters.
  std::optional<size_t> plain_room() {
    State state = state_;
    for (size_t room = 0; room < TokenIndex::longest_plain; ++room) {
      const auto [known, fresh] = after_plain_.try_emplace(state);
      if (fresh) known->second = find_after_plain(state);
      if (!known->second) return std::nullopt;
      state = *known->second;
      if (state == Matcher::dead) return room;
    }
    return TokenIndex::longest_plain;
  }

  /// Returns the state that every plain character leads to, if there is one.
  std::optional<State> find_after_plain(State state) {
    const State next = matcher_.after(state, uint8_t{' '});
    for (uint8_t byte = ' '; byte < 0x80; ++byte) {
      if (TokenIndex::is_plain(byte) && matcher_.after(state, byte) != next) return std::nullopt;
    }
    for (uint8_t lead = 0xC2; lead <= 0xF4; ++lead) {
      // The second byte's range rules out overlong forms, surrogates and codes past U+10FFFF.
      uint8_t low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
      uint8_t high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
      State inside = matcher_.after(state, lead);
      for (int more = lead < 0xE0 ? 1 : lead < 0xF0 ? 2 : 3; more > 0; --more, low = 0x80, high = 0xBF) {
        const State first = matcher_.after(inside, low);
        for (uint8_t byte = low; byte <= high; ++byte) {
          if (matcher_.after(inside, byte) != first) return std::nullopt;
        }
        inside = first;
      }
      if (inside != next) return std::nullopt;
    }
    return next;
  }

  Tokenizer tokenizer_;
  const TokenIndex* index_;
  Matcher matcher_;
  State state_;
  std::vector<Token> markers_;
  std::map<State, std::vector<uint64_t>> masks_;
  std::unordered_map<State, std::optional<State>> after_plain_;
};

}  // namespace tfx::detail::grammar
