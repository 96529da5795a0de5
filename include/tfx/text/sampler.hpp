#pragma once

#include <optional>

#include "tfx/text/sampling_stages.hpp"

namespace tfx {

/// Applied in the order of the fields; see `tfx::stage` for each. The defaults are llama.cpp's.
struct Sampling {
  /// Built-in stages and your own, in any order.
  std::vector<SamplingStage> stages{};
  size_t penalty_window = 64;
  float repeat_penalty = 1, frequency_penalty = 0, presence_penalty = 0;
  size_t top_k = 40;
  float top_p = 0.95F, min_p = 0.05F, temperature = 0.8F;
  std::optional<uint64_t> seed{};  ///< the same seed and logits give the same tokens; none picks one at random

  static Sampling greedy() { return {.temperature = 0}; }
  /// These stages and no others.
  static Sampling only(std::vector<SamplingStage> chosen) {
    return {.stages = std::move(chosen), .top_k = 0, .top_p = 1, .min_p = 0, .temperature = 1};
  }
};

/// Picks tokens from logits. After its first use it allocates nothing.
class Sampler {
 public:
  /// Throws if a setting is out of range.
  explicit Sampler(const Sampling& settings = {});

  /// `history`: the tokens so far, for the penalties. An empty `allowed` allows all.
  Token sample(std::span<const float> logits, std::span<const Token> history = {}, TokenMask allowed = {});

 private:
  double uniform();

  std::vector<SamplingStage> stages_;
  uint64_t random_;
  Candidates candidates_;
};

/// How likely the model itself found a token, before any sampling stage or constraint.
struct Logprobs {
  struct Entry {
    Token token;
    float logprob;
  };

  /// Of `token`, and of the `alternatives` best ones.
  static Logprobs of(std::span<const float> logits, Token token, size_t alternatives);

  Entry chosen;
  std::vector<Entry> best;
};

}  // namespace tfx

#ifndef TFX_COMPILED
#include "tfx/text/sampler-inl.hpp"
#endif
