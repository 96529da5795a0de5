#pragma once

#include "tfx/policy/prediction.hpp"
#include "tfx/runtime/engine/engine.hpp"

namespace tfx::detail {

/// What a predictor knows of one sequence of its target: its own cache, and the hidden states that it has yet to read.
/// A copy is an independent fork.
///
/// Positions are the target's. The predictor's row for position i reads the hidden states of i and the token at i + 1.
/// Its cache has the rows [first_, settled_), and the states of the next `held()` positions wait in a buffer until a
/// guess is asked for, or until they are enough for an efficient step. Where states are missing, as after a restored
/// session, the cache starts anew from the next that come. That shortens its context, and costs only guesses.
class PredictorState {
 public:
  /// The predictor reads only this many last tokens of a prompt, so that a long one costs no more.
  static constexpr size_t max_prompt_rows = 1024;

  explicit PredictorState(const Model& predictor)
      : sequence_(predictor),
        width_(std::ranges::find(info().rows_inputs, target_states_input, &ModelInfo::Input::name)->size),
        own_states_(info().width) {
    held_.reserve(4 * max_waiting_rows * width_);  // Decoding must not allocate.
    if (std::ranges::count(info().rows_inputs, draft_states_input, &ModelInfo::Input::name) > 0) {
      own_input_ = draft_states_input;
      own_layer_ = info().layers.size();
    }
  }

  /// Forgets all from `position` on. If the row before it has been computed, it stays, although it may have read
  /// another token than the one that will stand there: its hidden states are gone, and one stale row is better than no
  /// context.
  void rewind(size_t position) {
    held_.resize(std::min(held(), position - std::min(position, settled_)) * width_);
    settled_ = std::min(settled_, position);
    first_ = std::min(first_, position);
  }

  /// Returns where the target's next step is to leave its hidden states. It computes `count` tokens from `position` on.
  Capture capture(Engine& engine, std::span<const Token> tokens, size_t position, size_t count) {
    rewind(position);
    const size_t start = std::max(position, tokens.size() - std::min(tokens.size(), max_prompt_rows));
    if (start >= position + count) return {};
    if (start != settled_ + held()) {
      held_.clear();
      first_ = settled_ = start;
    } else if (held() >= max_waiting_rows) {
      catch_up(engine, tokens, 0);
    }
    const size_t before = held_.size(), rows = position + count - start;
    held_.resize(before + rows * width_);
    return {info().target_layers, {&held_[before], rows, width_, width_}};
  }

  /// Guesses how `tokens` go on, of which the target has computed all but the last. Each guess after the first is made
  /// from the predictor's own states. Returns how many there are.
  size_t predict(Engine& engine, std::span<const Token> tokens, std::span<Token> draft) {
    rewind(tokens.size() - 1);
    if (draft.empty() || held() == 0 || settled_ + held() + 1 != tokens.size()) return 0;
    draft = draft.first(std::min(draft.size(), info().context + 1 - tokens.size()));
    for (size_t i = 0; i < draft.size(); ++i) {
      const Rows logits =
          i == 0 ? catch_up(engine, tokens, 1) : step(engine, draft.subspan(i - 1, 1), own_input_, own_states_, 1);
      const auto best = static_cast<size_t>(std::ranges::max_element(logits[0]) - logits[0].begin());
      draft[i] = info().output_tokens.empty() ? static_cast<Token>(best) : info().output_tokens[best];
    }
    return draft.size();
  }

 private:
  static constexpr size_t max_waiting_rows = 16, max_step_rows = 128;

  const ModelInfo& info() const { return sequence_.model().info(); }
  size_t held() const { return held_.size() / width_; }

  /// Computes the rows that wait, and returns the logits of the last `outputs`, which is 0 or 1.
  Rows catch_up(Engine& engine, std::span<const Token> tokens, size_t outputs) {
    // This drops the rows of guesses and of a failed step. A cache with a window may not reach back that far.
    if (sequence_.rewind(settled_ - first_) != settled_ - first_) first_ = settled_;
    Rows logits;
    for (size_t done = 0; done < held(); done += max_step_rows) {
      const size_t rows = std::min(max_step_rows, held() - done);
      logits = step(engine, tokens.subspan(settled_ + done + 1, rows), target_states_input,
                    std::span(held_).subspan(done * width_, rows * width_), done + rows == held() ? outputs : 0);
    }
    settled_ += held();
    held_.clear();
    return logits;
  }

  /// A step with an output leaves that row's states in `own_states_`.
  Rows step(Engine& engine, std::span<const Token> tokens, std::string_view input, std::span<const float> states,
            size_t outputs) {
    const NamedInput given{.name = input, .rows = states};
    return engine.step({.sequence = &sequence_,
                        .tokens = tokens,
                        .outputs = outputs,
                        .inputs = {&given, 1},
                        .capture = {{&own_layer_, 1}, {own_states_.data(), outputs, info().width, info().width}}});
  }

  Sequence sequence_;
  size_t width_;  // of a row of the target's states
  size_t first_ = 0, settled_ = 0;
  std::vector<float> held_, own_states_;
  // These say which of its own states the predictor takes for a guessed token, and as what.
  size_t own_layer_ = Capture::final_norm;
  std::string_view own_input_ = target_states_input;
};

}  // namespace tfx::detail
