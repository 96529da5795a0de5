#pragma once

#include "tfx/runtime/decoding/completion_builder.hpp"
#include "tfx/runtime/decoding/speculator.hpp"

namespace tfx::detail {

/// A request that generates text, and checks its `Speculator`'s guesses. Its history must start as the prompt.
class TextRequest : public Request {
 public:
  TextRequest(const DecodeLoop& loop, const Prompt& prompt, const GenerateOptions& options)
      : builder(loop.model(), prompt, options),
        max_tokens_(options.max_tokens),
        speculator_(loop, options),
        confirmed_(prompt.tokens.size()) {}

  CompletionBuilder builder;

  /// Gives it its history, before the prompt is computed.
  void attach(TokenHistory& given) {
    given.use_predictor(speculator_.predicts());
    history = &given;
  }

  bool over() const override { return builder.ended() || failure; }

  /// Takes from the history the guesses that are wrong or unchecked, and a token whose step has failed.
  void drop_unconfirmed() { history->rewind(confirmed_); }

  void append_input() override {
    if (!decoding) return;
    history->tokens.push_back(chosen_);
    outputs = 1;
    guesses = 0;
  }

  /// Layers that cannot roll back are behind after a wrong guess, so that round catches up and guesses nothing.
  void append_guesses(StepForecast& step) override {
    if (!decoding) return;
    if (history->pending() > 1) return speculator_.charge_replay(history->pending() - 1, step);
    guesses = speculator_.append_guesses(*history, room_for_guesses(), step);
    outputs += guesses;
    builder.completion.drafted_tokens += guesses;
  }

  void consume(Rows logits) override { sample(logits, logits.width); }
  size_t least_shortlist() const override { return builder.least_shortlist(); }
  void consume_shortlists(Rows rows) override { sample(rows, rows.width / 2); }

 private:
  /// The first row follows the last chosen token, and each of the others follows a guess. A row is used only if every
  /// guess before it is the token that was sampled there, so guesses never change the text. A row has `count` logits,
  /// and after them any tokens that they are for.
  void sample(Rows rows, size_t count) {
    const std::span<const Token> tokens = history->tokens;
    decoding = true;
    confirmed_ = tokens.size() - guesses;
    size_t accepted = 0;
    for (;; ++accepted, ++confirmed_) {
      chosen_ = builder.add_token(rows[accepted].first(count), tokens.first(confirmed_), rows[accepted].subspan(count));
      if (builder.ended() || accepted == guesses || tokens[confirmed_] != chosen_ || stop.stop_requested()) break;
      ++builder.completion.accepted_tokens;
    }
    drop_unconfirmed();
    builder.ended() ? speculator_.finish() : speculator_.end_round(history->tokens, accepted, chosen_);
  }

  size_t room_for_guesses() const {
    const ModelInfo& info = history->info();
    const size_t size = history->tokens.size();
    // Guesses must not make a short sequence a long one, which would change the logits before them.
    const size_t limit = size <= info.longest_short ? std::min(info.context, info.longest_short) : info.context;
    return std::min(limit - size, max_tokens_ - builder.completion.generated_tokens - 1);
  }

  size_t max_tokens_;
  Speculator speculator_;
  size_t confirmed_;  // The history is the prompt and the generated text up to this length.
  Token chosen_ = 0;  // This is the latest token, which is not in the history until its round begins.
};

}  // namespace tfx::detail
