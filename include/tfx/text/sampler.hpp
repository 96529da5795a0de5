#pragma once

#include <optional>
#include <span>
#include <vector>

#include "tfx/core/config.hpp"

namespace tfx {

/// Applied in the order of the fields, with the temperature last. The defaults are llama.cpp's.
struct Sampling {
  size_t penalty_window = 64;      ///< the latest tokens that the penalties count
  float repeat_penalty = 1;        ///< divides the positive logits of those tokens, and multiplies the negative
  float frequency_penalty = 0;     ///< subtracted once per occurrence
  float presence_penalty = 0;      ///< subtracted once
  size_t top_k = 40;               ///< 0 keeps all
  float top_p = 0.95F;             ///< keeps the fewest tokens whose probabilities reach this
  float min_p = 0.05F;             ///< keeps the tokens at least this likely, relative to the best
  float temperature = 0.8F;        ///< 0 always takes the best token
  std::optional<uint64_t> seed{};  ///< the same seed and logits give the same tokens; none picks one at random

  static Sampling greedy() { return {.temperature = 0}; }
};

/// Picks tokens from logits. After its first use it allocates nothing.
class Sampler {
 public:
  /// Throws if a setting is out of range.
  explicit Sampler(const Sampling& settings = {});

  /// `history`: the tokens so far, for the penalties.
  Token sample(std::span<const float> logits, std::span<const Token> history = {});

 private:
  struct Candidate {
    float value;  // a logit, then a weight
    Token token;
  };

  std::span<const float> penalized(std::span<const float> logits, std::span<const Token> history);
  void gather_best(std::span<const float> logits, size_t count);
  void cut_tail();
  double uniform();

  Sampling settings_;
  uint64_t random_;
  std::vector<float> logits_;
  std::vector<Token> recent_;
  std::vector<Candidate> candidates_;
};

}  // namespace tfx

#ifndef TFX_COMPILED
#include "tfx/text/sampler-inl.hpp"
#endif
