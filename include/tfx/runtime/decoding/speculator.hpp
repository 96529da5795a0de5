#pragma once

#include "tfx/runtime/decoding/decode_loop.hpp"
#include "tfx/runtime/decoding/draft_length.hpp"
#include "tfx/runtime/decoding/generate_options.hpp"

namespace tfx::detail {

/// The guessing side of one generation. It has up to two sources of guesses, lookup and either a drafter or the
/// model's predictor, and in each round it takes as many from the better one as will pay.
class Speculator {
 public:
  Speculator(const DecodeLoop& loop, const GenerateOptions& options)
      : loop_(&loop), fixed_(options.fixed_draft), needs_checkpoint_(!loop.engine().rolls_back()) {
    const ModelInfo& info = loop.model().info();
    if (!info.causal || options.max_draft == 0) return;
    if (const auto* lookup = options.drafter.target<PromptLookup>()) {
      lookup_ = *lookup;
    } else if (options.drafter) {
      drafter_ = options.drafter;
    } else if (info.has_draft_head || guesses_unasked(loop)) {
      lookup_.emplace();
      predicts_ = loop.model().predictor().has_value();
    }
    guesses_.resize(std::min({options.max_draft, info.context, loop.options().batch - 1, info.exact_rows - 1}));
  }

  /// Whether it needs the history's `PredictorState`.
  bool predicts() const { return predicts_; }

  /// Appends at most `most` guesses to the history, whose last token is the only pending one, and adds them to the
  /// forecast. Returns their number.
  size_t append_guesses(TokenHistory& history, size_t most, StepForecast& step) {
    most = std::min(most, guesses_.size());
    match_ = lookup_ && most > 0 ? lookup_->find(history.tokens) : PromptLookup::Match{};
    const Offer copied{&lookup_record_, match_.length, match_.length > 0 ? most : 0};
    const Offer drafted{&drafter_record_, 0, drafter_ || predicts_ ? most : 0};
    const bool copies =
        drafted.most == 0 || (!fixed_ && length_.plan(copied, step).speedup > length_.plan(drafted, step).speedup);
    const Offer& offer = copies ? copied : drafted;
    if (offer.most == 0) return 0;
    const auto room = std::span(guesses_).first(fixed_ ? offer.most : length_.choose(offer, step));
    if (room.empty()) return 0;

    const auto start = std::chrono::steady_clock::now();
    if (copies) match_.copy_to(history.tokens, room);
    const std::span<const Token> guesses = copies ? room : draft(history, room);
    if (needs_checkpoint_ && !guesses.empty()) history.sequence.checkpoint();
    Seconds time = std::chrono::steady_clock::now() - start;
    if (copies || std::exchange(has_read_prompt_, true)) {
      (copies ? lookup_record_ : drafter_record_).record_time(std::min(guesses.size() + 1, room.size()), time);
    } else {
      time = {};  // Reading the prompt says nothing of what the later calls will cost.
    }

    history.tokens.insert(history.tokens.end(), guesses.begin(), guesses.end());
    drafted_ = copies ? 0 : guesses.size();
    length_.charge(step, guesses.size(), time);
    step.rows += guesses.size();
    step.tokens += offer.expected_tokens(guesses.size());
    return guesses.size();
  }

  /// Books rows that are computed again because of a wrong guess.
  void charge_replay(size_t rows, const StepForecast& step) { length_.charge(step, rows, {}); }

  /// Learns from a round. `tokens` end with its `accepted` guesses, and `next` was sampled after them.
  void end_round(std::span<const Token> tokens, size_t accepted, Token next) {
    length_.credit(accepted);
    for (size_t i = 0; i < std::min(accepted + 1, drafted_); ++i) drafter_record_.record_guess(i, i < accepted);
    // What lookup would have guessed is known whether or not a step has checked it, so it learns at no cost.
    const size_t first = tokens.size() - accepted;
    for (size_t i = 0; match_.length > 0 && i <= accepted; ++i) {
      const bool right = tokens[match_.end + i] == (i < accepted ? tokens[first + i] : next);
      lookup_record_.record_guess(match_.length + i, right);
      if (!right) break;
    }
    match_ = {};
    drafted_ = 0;
  }

  /// Frees what the drafter holds, such as a draft model's session, for the next generation.
  void finish() { drafter_ = nullptr; }

 private:
  using Offer = DraftLength::Offer;

  /// Guesses that nobody asked for must leave no trace. On a device or in a pipeline, logits may depend on the rows of
  /// a step; a layer that cannot roll back would need checkpoints; and an observer would see the wrong guesses' rows.
  static bool guesses_unasked(const DecodeLoop& loop) {
    return loop.engine().rolls_back() && loop.options().observer == nullptr;
  }

  std::span<Token> draft(TokenHistory& history, std::span<Token> room) {
    if (predicts_) return room.first(history.predict(loop_->predictor_engine(), room));
    const auto guessed = room.first(std::min(room.size(), drafter_(history.tokens, room)));
    const size_t vocabulary = history.info().vocabulary;
    const auto is_foreign = [&](Token token) { return token < 0 || std::cmp_greater_equal(token, vocabulary); };
    return {guessed.begin(), std::ranges::find_if(guessed, is_foreign)};
  }

  const DecodeLoop* loop_;
  std::optional<PromptLookup> lookup_;
  Drafter drafter_;
  bool fixed_, needs_checkpoint_;
  bool predicts_ = false, has_read_prompt_ = false;
  DrafterRecord lookup_record_, drafter_record_{0.7};
  DraftLength length_;
  std::vector<Token> guesses_;

  // These describe the present round.
  PromptLookup::Match match_;
  size_t drafted_ = 0;  // This many of its guesses are the drafter's.
};

}  // namespace tfx::detail
