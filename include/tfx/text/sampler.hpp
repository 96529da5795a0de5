#pragma once

#include <optional>

#include "tfx/text/sampling/sampling_stages.hpp"

namespace tfx {

/// A number that reads and is assigned as a `T`, and remembers whether anybody gave it.
template <class T>
class Setting {
 public:
  Setting(T value) : value_(value) {}
  /// Makes a setting that nobody gave, and that reads as `fallback`.
  static Setting unset(T fallback) {
    Setting setting(fallback);
    setting.given_ = false;
    return setting;
  }

  operator T() const { return value_; }
  /// Whether it was set.
  bool given() const { return given_; }
  /// This setting if it was given, and otherwise the other.
  Setting or_else(Setting other) const { return given_ ? *this : other; }

  friend T format_as(Setting setting) { return setting; }

 private:
  T value_;
  bool given_ = true;
};

/// The settings of a `Sampler`, which apply in the order of the fields. See `tfx::stage` for each. In a generation, a
/// setting that is not given takes the model's own value, or failing that the one here, which is llama.cpp's.
struct Sampling {
  /// These may be built-in stages and your own, in any order.
  std::vector<SamplingStage> stages{};
  Setting<size_t> penalty_window = Setting<size_t>::unset(64);
  Setting<float> repeat_penalty = Setting<float>::unset(1);
  Setting<float> frequency_penalty = Setting<float>::unset(0);
  Setting<float> presence_penalty = Setting<float>::unset(0);
  Setting<size_t> top_k = Setting<size_t>::unset(40);
  Setting<float> top_p = Setting<float>::unset(0.95F);
  Setting<float> min_p = Setting<float>::unset(0.05F);
  Setting<float> temperature = Setting<float>::unset(0.8F);
  std::optional<uint64_t> seed{};  ///< the same seed and logits give the same tokens; none picks one at random

  /// Always picks the best token, whatever penalties the model asks for.
  static Sampling greedy() {
    return {.repeat_penalty = 1, .frequency_penalty = 0, .presence_penalty = 0, .temperature = 0};
  }
  /// Runs these stages and no others.
  static Sampling only(std::vector<SamplingStage> chosen) {
    return {.stages = std::move(chosen),
            .repeat_penalty = 1,
            .frequency_penalty = 0,
            .presence_penalty = 0,
            .top_k = 0,
            .top_p = 1,
            .min_p = 0,
            .temperature = 1};
  }

  /// Returns a copy in which the settings that are not given are those of `defaults`, such as `ModelInfo::sampling`.
  Sampling or_else(const Sampling& defaults) const {
    return {stages,
            penalty_window.or_else(defaults.penalty_window),
            repeat_penalty.or_else(defaults.repeat_penalty),
            frequency_penalty.or_else(defaults.frequency_penalty),
            presence_penalty.or_else(defaults.presence_penalty),
            top_k.or_else(defaults.top_k),
            top_p.or_else(defaults.top_p),
            min_p.or_else(defaults.min_p),
            temperature.or_else(defaults.temperature),
            seed};
  }
};

/// A sampler, which picks tokens from logits. After its first use it allocates nothing.
class Sampler {
 public:
  /// Throws if a setting is out of range.
  explicit Sampler(const Sampling& settings = {});

  /// `history` has the tokens so far, for the penalties. An empty `allowed` allows all.
  Token sample(std::span<const float> logits, std::span<const Token> history = {}, TokenMask allowed = {});

  /// The number of best logits beyond which no token can be drawn or matter, or SIZE_MAX.
  size_t reach() const { return reach_; }

 private:
  double uniform();

  std::vector<SamplingStage> stages_;
  uint64_t random_;
  size_t reach_ = SIZE_MAX;
  Candidates candidates_;
};

/// The log-probabilities that the model itself gave at one position, before any sampling stage or constraint.
struct Logprobs {
  /// A token and the natural logarithm of its probability.
  struct Entry {
    Token token;
    float logprob;
  };

  /// Computes those of `token`, and of the `alternatives` best ones.
  static Logprobs of(std::span<const float> logits, Token token, size_t alternatives);

  Entry chosen;
  std::vector<Entry> best;
};

}  // namespace tfx

#ifndef TFX_COMPILED
#include "tfx/text/sampler-inl.hpp"
#endif
