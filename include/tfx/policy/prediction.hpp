#pragma once

// Policies of predictors: small models that guess the token after the next from the hidden states of their target.
// Row i of a predictor takes the target's token i + 1, and the target's hidden states of row i as a named input.

#include "tfx/policy/branch.hpp"
#include "tfx/policy/norm.hpp"

namespace tfx {

/// The `RowsInput` in which a predictor takes its target's hidden states, a row for each token.
inline constexpr std::string_view target_states_input = "target_states";

/// The target has no states for a token that is only guessed, so the predictor's own stand in. One that declares this
/// `RowsInput` gets its last layer's output here. Any other gets its final norm's output as `target_states_input`.
inline constexpr std::string_view draft_states_input = "draft_states";

/// A part of a `Prologue` that begins a layer for multi-token prediction, as in DeepSeek-V3:
/// x = eh_proj [enorm(x), hnorm(the target's final hidden state)]
template <class Norm>
class JoinTargetStates {
 public:
  explicit JoinTargetStates(const Loader& loader)
      : states_(loader.rows_input(target_states_input, loader.width(), Required::always)),
        embedding_norm_(loader, {"nextn.enorm", loader.width()}),
        state_norm_(loader, {"nextn.hnorm", loader.width()}),
        projection_(loader.linear("nextn.eh_proj", 2 * loader.width(), loader.width())) {}

  void forward(Step& step, Rows x) const {
    const Rows joined = step.scratch(x.count, 2 * x.width), states = joined.columns(x.width, x.width);
    embedding_norm_.forward(step, x, joined.columns(0, x.width));
    for (size_t s = 0; s < step.segments().size(); ++s) {
      state_norm_.forward(step, step.input(states_, s), states.slice(step.segments()[s]));
    }
    step.ops().project(joined, projection_, x);
  }

 private:
  RowsInput states_;
  Norm embedding_norm_, state_norm_;
  Linear projection_;
};

}  // namespace tfx
