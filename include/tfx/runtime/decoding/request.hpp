#pragma once

#include <exception>

#include "tfx/runtime/decoding/step_costs.hpp"
#include "tfx/runtime/decoding/token_history.hpp"

namespace tfx::detail {

/// One sequence's work in a `DecodeLoop`. A subclass says what becomes of the model's output, and what is fed next.
///
/// A request goes through rounds until it is over. In each, the loop calls `append_input` and `append_guesses`,
/// computes the history's pending tokens in as many steps as that takes, and passes the rows to `consume`.
class Request : NonCopyable {
 public:
  TokenHistory* history = nullptr;

  // These describe the present round, and the `append_` functions may change them.
  size_t outputs = 1;          ///< It wants the rows of this many last tokens, or `all_rows`, which come step by step.
  size_t guesses = 0;          ///< This many last tokens are guesses. `consume` cuts the wrong ones from the history.
  bool hidden_states = false;  ///< It wants the final norm's output in place of logits.
  bool decoding = false;       ///< The prompt is behind it, and it feeds on its own output.

  /// Whether to checkpoint the sequence at the end of the prompt, for a later prompt that goes on differently.
  bool checkpoint_prompt = false;
  /// This ends a step that no other request has a part in.
  std::stop_token stop;

  size_t reused_tokens = 0;  ///< This many tokens of the prompt did not have to be computed.
  std::exception_ptr failure;

  ~Request() override = default;

  /// Whether it needs no more steps.
  virtual bool over() const { return done_ || failure; }
  /// Whether a step that has not finished refers to it. Until then it must stay alive, even if it is over.
  bool in_step() const { return steps_under_way_ > 0; }

  /// Calls `work` unless the request is over. What that throws fails this request alone. The loop makes all of its
  /// calls to the functions below through this one.
  virtual void attempt(FunctionRef<void()> work) {
    try {
      if (!over()) work();
    } catch (...) {
      failure = std::current_exception();
    }
  }

  /// Appends to the history what the last round has chosen.
  virtual void append_input() {}
  /// Appends tokens that may have to be taken back, and adds them to the forecast of the step that all requests share.
  /// The sequence has been rewound to `history->computed` by now.
  virtual void append_guesses(StepForecast& /*step*/) {}
  /// Hears how much of the prompt has been computed.
  virtual void report_progress(size_t /*done*/, size_t /*total*/) {}
  /// Takes the rows that were asked for, which are valid until the loop's next step.
  virtual void consume(Rows rows) = 0;

  /// The least `StepOptions::shortlist` that would do in place of all the logits, or SIZE_MAX.
  virtual size_t least_shortlist() const { return SIZE_MAX; }
  /// Takes the place of `consume` after a step that has made shortlists.
  virtual void consume_shortlists(Rows /*rows*/) {}

 protected:
  bool done_ = false;

 private:
  friend class DecodeLoop;

  bool in_round_ = false;
  size_t steps_under_way_ = 0;
};

}  // namespace tfx::detail
