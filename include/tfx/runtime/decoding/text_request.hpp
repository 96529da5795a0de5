#pragma once

#include "tfx/runtime/decoding/completion_builder.hpp"
#include "tfx/runtime/decoding/request.hpp"

namespace tfx::detail {

/// A request that generates text, with speculation if it has a drafter. Its history must start as the prompt.
class TextRequest : public Request {
 public:
  TextRequest(const Model& model, const Prompt& prompt, const GenerateOptions& options)
      : builder(model, prompt, options),
        max_tokens_(options.max_tokens),
        drafter_(options.drafter),
        guesses_(drafter_ && model.info().causal ? std::min(options.max_draft, model.info().context) : 0),
        confirmed_(prompt.tokens.size()) {}

  CompletionBuilder builder;

  bool over() const override { return builder.ended() || failure; }

  /// Takes from the history the guesses that are wrong or unchecked, and a token whose step has failed.
  void drop_unconfirmed() { history->rewind(confirmed_); }

  void append_input() override {
    if (!decoding) return;
    history->tokens.push_back(chosen_);
    outputs = 1;
  }

  /// Recurrent layers need a checkpoint right before the guesses. After a wrong guess they are behind, so that round
  /// catches up and guesses nothing.
  void append_guesses() override {
    if (!decoding || history->pending() > 1) return;
    const std::span<const Token> guesses = draft();
    if (guesses.empty()) return;
    history->sequence.checkpoint();
    history->tokens.insert(history->tokens.end(), guesses.begin(), guesses.end());
    outputs += guesses.size();
    builder.completion.drafted_tokens += guesses.size();
  }

  /// The first row follows the last chosen token, and each of the others follows a guess. A row is used only if every
  /// guess before it is the token that was sampled there, so guesses never change the text.
  void consume(Rows logits) override {
    const std::span<const Token> tokens = history->tokens;
    decoding = true;
    confirmed_ = tokens.size() - (logits.count - 1);
    for (size_t row = 0;; ++row, ++confirmed_) {
      chosen_ = builder.add_token(logits[row], tokens.first(confirmed_));
      if (builder.ended() || confirmed_ == tokens.size() || tokens[confirmed_] != chosen_) break;
      if (stop.stop_requested()) break;
      ++builder.completion.accepted_tokens;
    }
    drop_unconfirmed();
    if (builder.ended()) drafter_ = nullptr;  // A draft model's session is free for the next generation.
  }

 private:
  std::span<const Token> draft() {
    const ModelInfo& info = history->info();
    const size_t size = history->tokens.size();
    // Guesses must not make a short sequence a long one, which would change the logits before them.
    const size_t limit = size <= info.longest_short ? std::min(info.context, info.longest_short) : info.context;
    const size_t wanted = max_tokens_ - builder.completion.generated_tokens - 1;
    const auto room = std::span(guesses_).first(std::min({guesses_.size(), limit - size, wanted}));
    if (room.empty()) return {};
    const auto guessed = room.first(std::min(room.size(), drafter_(history->tokens, room)));
    const auto is_foreign = [&](Token token) { return token < 0 || std::cmp_greater_equal(token, info.vocabulary); };
    return {guessed.begin(), std::ranges::find_if(guessed, is_foreign)};
  }

  size_t max_tokens_;
  Drafter drafter_;
  std::vector<Token> guesses_;
  size_t confirmed_;  // The history is the prompt and the generated text up to this length.
  Token chosen_ = 0;  // This is the latest token, which is not in the history until its round begins.
};

}  // namespace tfx::detail
