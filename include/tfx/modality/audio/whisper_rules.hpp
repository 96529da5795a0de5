#pragma once

// Whisper's special tokens, and the rules for what may follow what in a transcript.

#include "tfx/io/checkpoint.hpp"
#include "tfx/modality/common/backbone.hpp"

namespace tfx::detail {

class WhisperRules {
 public:
  /// `folder` has the model's settings.
  WhisperRules(const Model& model, const Checkpoint& folder)
      : end(marker(model.tokenizer(), "<|endoftext|>")),
        start(marker(model.tokenizer(), "<|startoftranscript|>")),
        translate(marker(model.tokenizer(), "<|translate|>")),
        transcribe(marker(model.tokenizer(), "<|transcribe|>")),
        previous(marker(model.tokenizer(), "<|startofprev|>")),
        no_timestamps(marker(model.tokenizer(), "<|notimestamps|>")),
        no_speech(no_timestamps - 1),
        first_timestamp(no_timestamps + 1),
        never_(listed(model, folder, "suppress_tokens")),
        never_first_(listed(model, folder, "begin_suppress_tokens")),
        latest_first_(folder.config<uint32_t>("generation.max_initial_timestamp_index").value_or(UINT32_MAX)) {
    if (end >= start || start >= translate || translate >= no_timestamps ||
        std::cmp_greater_equal(first_timestamp, model.info().outputs)) {
      throw Error(ErrorCode::bad_model, "the special tokens are not in Whisper's order, or there is none for a time");
    }
    // The models for English have one token fewer, and were never trained on those of languages and tasks.
    constexpr size_t multilingual_tokens = 51865;
    if (!folder.config<bool>("generation.is_multilingual").value_or(model.info().outputs >= multilingual_tokens))
      return;
    for (Token token = start + 1; token < translate; ++token) {
      languages.push_back(replace_all(replace_all(model.tokenizer().piece(token), "<|", ""), "|>", ""));
    }
  }

  /// Gives the tokens that must not follow `made` a logit of minus infinity.
  void restrict(std::span<float> logits, std::span<const Token> made, bool with_timestamps) const {
    for (const Token token : never_) forbid(logits, token, token + 1);
    for (const Token token : std::span(never_first_).first(made.empty() ? never_first_.size() : 0))
      forbid(logits, token, token + 1);
    if (with_timestamps) restrict_times(logits, made);
  }

  bool is_timestamp(Token token) const { return token >= first_timestamp; }

  Token end, start, translate, transcribe, previous, no_timestamps, no_speech, first_timestamp;
  std::vector<std::string> languages;  ///< Their tokens follow `start`. A model for English alone has none.

 private:
  static std::vector<Token> listed(const Model& model, const Checkpoint& folder, const std::string& name) {
    auto tokens = folder.config<std::vector<Token>>("generation." + name);
    if (!tokens) tokens = folder.config<std::vector<Token>>(name).value_or(std::vector<Token>{});
    std::erase_if(*tokens,
                  [&](Token token) { return token < 0 || std::cmp_greater_equal(token, model.info().outputs); });
    return *std::move(tokens);
  }

  static void forbid(std::span<float> logits, int64_t first, int64_t last) {
    std::fill(logits.begin() + std::min(first, std::ssize(logits)), logits.begin() + std::min(last, std::ssize(logits)),
              -HUGE_VALF);
  }

  /// Each stretch of text has a time before it and a later one behind it.
  void restrict_times(std::span<float> logits, std::span<const Token> made) const {
    forbid(logits, no_timestamps, first_timestamp);
    if (made.empty()) {
      forbid(logits, 0, first_timestamp);
      return forbid(logits, int64_t{first_timestamp} + latest_first_ + 1, INT64_MAX);
    }
    const bool opened = is_timestamp(made.back()) && (made.size() == 1 || is_timestamp(made[made.size() - 2]));
    const bool closed = is_timestamp(made.back()) && !opened;
    if (opened) return forbid(logits, first_timestamp, std::ssize(logits));
    if (closed) forbid(logits, 0, end);
    // The first token is a time, so there is one. Only a time that has just closed a stretch may come again.
    const Token latest =
        *std::ranges::find_if(made.rbegin(), made.rend(), [&](Token token) { return is_timestamp(token); });
    forbid(logits, first_timestamp, closed ? latest : latest + 1);

    // The times share their probability among many tokens, so they win if their sum beats any single other token.
    const auto others = logits.first(static_cast<size_t>(first_timestamp));
    const float best = largest(others);
    double times = 0;
    for (const float logit : logits.subspan(others.size())) times += std::exp(logit - best);
    if (times > 1) forbid(logits, 0, first_timestamp);
  }

  /// Several maxima side by side do not wait for one another.
  static float largest(std::span<const float> values) {
    std::array<float, 16> best{};
    best.fill(-HUGE_VALF);
    for (; values.size() >= best.size(); values = values.subspan(best.size())) {
      for (size_t i = 0; i < best.size(); ++i) best[i] = values[i] > best[i] ? values[i] : best[i];
    }
    for (const float value : values) best[0] = std::max(best[0], value);
    return std::ranges::max(best);
  }

  std::vector<Token> never_, never_first_;
  uint32_t latest_first_;  // A window's first time may be this many steps in.
};

}  // namespace tfx::detail
