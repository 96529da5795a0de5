#pragma once

#include <set>

#include "tfx/runtime/decoding/predictor_state.hpp"
#include "tfx/runtime/engine/sequence_state.hpp"

namespace tfx::detail {

/// A list of tokens, together with the model's state for a prefix of them. The tokens may be edited freely, as long as
/// `computed` is lowered to the first that has changed.
struct TokenHistory : Media {
  explicit TokenHistory(const Model& model) : sequence(model) {}

  /// Makes room for a whole context, so that decoding does not allocate. Pages are resident only once they are used.
  void reserve_context() { tokens.reserve(std::min(info().context, size_t{1} << 20)); }

  const ModelInfo& info() const { return sequence.model().info(); }
  size_t pending() const { return tokens.size() - computed; }

  /// The length of the prefix that is the same in both.
  size_t shared_with(std::span<const Token> other, std::span<const Inset> other_insets) const {
    const auto [ours, theirs] = std::ranges::mismatch(insets, other_insets);
    return std::min({static_cast<size_t>(std::ranges::mismatch(tokens, other).in1 - tokens.begin()),
                     ours != insets.end() ? ours->position : SIZE_MAX,
                     theirs != other_insets.end() ? theirs->position : SIZE_MAX});
  }

  /// Keeps the first `size` tokens.
  void rewind(size_t size) {
    cut(size);
    computed = std::min(computed, size);
  }

  /// Takes the prompt's tokens, and keeps the state of the prefix that they share with the old ones.
  void assign(const Prompt& prompt) {
    rewind(shared_with(prompt.tokens, prompt.insets));
    tokens.assign(prompt.tokens.begin(), prompt.tokens.end());
    insets = prompt.insets;
  }

  /// If a layer cannot rewind, plans checkpoints where later prompts are likely to part from this one.
  void plan_checkpoints(const Prompt& prompt) {
    // The markers that open a reply are often not those that the next prompt has in their place.
    constexpr size_t opening_tokens = 24;
    pauses.clear();
    lasting_pause = prompt.preamble;
    if (state_of(sequence).can_rewind()) return;
    if (prompt.preamble > 0) pauses.insert(prompt.preamble);
    if (prompt.opens_turn && prompt.tokens.size() > 4 * opening_tokens)
      pauses.insert(prompt.tokens.size() - opening_tokens);
  }

  /// Takes the state back far enough that the last `outputs` tokens will be computed. It has to go further if a layer
  /// cannot rewind to that place, or if the state depends on the length. Returns how many tokens further it went.
  size_t resume(size_t outputs) {
    const size_t wanted = std::min(computed, tokens.size() - std::min(outputs, tokens.size()));
    const bool can_go_on = sequence.suits(length()) && (info().causal || wanted == tokens.size());
    computed = sequence.rewind(can_go_on ? wanted : 0);
    return wanted - computed;
  }

  /// The next step's share of the pending tokens. It has at most `limit` of them, except that the last `outputs` stay
  /// together, and that a bidirectional model gets them all. Add their number to `computed` once the step has started.
  Work next_chunk(size_t limit, size_t outputs) {
    const size_t together = !info().causal ? pending() : outputs == all_rows ? 0 : outputs;
    if (const auto pause = pauses.upper_bound(computed); pause != pauses.end())
      limit = std::min(limit, *pause - computed);
    const bool last = pending() <= std::max(limit, together);
    const size_t rows = last ? pending() : std::min(limit, pending() - together);
    const size_t last_outputs = last ? outputs : 0;
    return {.sequence = &sequence,
            .tokens = std::span(tokens).subspan(computed, rows),
            .outputs = outputs == all_rows ? rows : last_outputs,
            .insets = insets,
            .length = length()};
  }

  /// Says whether the model's predictor, if it has one, is to follow the steps from here on. Only generations that
  /// speculate ask for that, so that no other use of the model pays for it.
  void use_predictor(bool wanted) {
    const std::optional<Model> model = wanted ? sequence.model().predictor() : std::nullopt;
    if (!model) return predictor.reset();
    if (!predictor) predictor.emplace(*model);
  }

  /// Fills the front of `draft` with the predictor's guesses, and returns their number. Only the last token may be
  /// pending.
  size_t predict(Engine& predictor_engine, std::span<Token> draft) {
    return predictor ? predictor->predict(predictor_engine, tokens, draft) : 0;
  }

  Sequence sequence;
  std::optional<PredictorState> predictor;
  size_t computed = 0;       ///< The sequence's state is right for this many of the tokens.
  size_t omitted = 0;        ///< This many more tokens follow, and count only towards `Work::length`.
  std::set<size_t> pauses;   ///< A step ends at each of these positions in a prompt, and a checkpoint is kept there.
  size_t lasting_pause = 0;  ///< This one's checkpoint outlasts newer ones.

 private:
  size_t length() const { return tokens.size() + omitted; }
};

}  // namespace tfx::detail
