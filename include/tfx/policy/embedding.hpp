#pragma once

// The two ends of a model: tokens or features to rows, and rows to logits.

#include "tfx/policy/mixer.hpp"

namespace tfx {

/// A policy that makes a row of each token.
template <class P>
concept EmbeddingPolicy =
    std::constructible_from<P, const Loader&> && requires(const P& embedding, Step& step, std::span<const Token> tokens,
                                                          Rows out) { embedding.forward(step, tokens, out); };

/// An embedding of `Work::features`, such as an image's patches. It gets one sequence at a time, as rows of
/// `features()` floats. If it does not make one row of each, `size_t rows_for(size_t feature_rows) const` says how many
/// it makes. If it has a `State` as a mixer does, that sequence's state is a fourth argument.
template <class P>
concept FeatureEmbeddingPolicy = std::constructible_from<P, const Loader&> && requires(const P& embedding) {
  { embedding.features() } -> std::convertible_to<size_t>;
} && ((!detail::Mixes<P> && requires(const P& embedding, Step& step, Rows rows) {
                                   embedding.forward(step, rows, rows);
                                 }) || requires(const P& embedding, Step& step, Rows rows, typename P::State& state) {
                                   embedding.forward(step, rows, rows, state);
                                 });

/// A policy that maps normalised rows to logits, as an FFN or as a mixer. Two members are optional:
/// - `size_t outputs() const` is the width of its results, if that is not the size of the vocabulary.
/// - `size_t rows_for(size_t rows) const` is how many results it makes of a sequence's rows, if it pools them.
///
/// A step must ask for all its rows if the head has a state or pools.
template <class P>
concept HeadPolicy = MixerPolicy<P> || (std::constructible_from<P, const Loader&> && !detail::Mixes<P> && Branch<P>);

/// An embedding that looks up rows of `token_embd`. A predictor that has none uses its target's.
class TokenEmbedding {
 public:
  explicit TokenEmbedding(const Loader& loader);

  void forward(Step& step, std::span<const Token> tokens, Rows out) const { step.ops().look_up(table_, tokens, out); }

 private:
  Tensor table_;
};

/// A `TokenEmbedding` that multiplies its rows by the square root of their width.
struct ScaledEmbedding : TokenEmbedding {
  using TokenEmbedding::TokenEmbedding;

  void forward(Step& step, std::span<const Token> tokens, Rows out) const {
    TokenEmbedding::forward(step, tokens, out);
    step.ops().copy(out, out, std::sqrt(static_cast<float>(out.width)));
  }
};

/// A head that multiplies by `output`, or by `token_embd` if the file has none, and adds any `output.bias`. A
/// predictor without `output` uses its target's matrix.
class LinearHead {
 public:
  explicit LinearHead(const Loader& loader) : LinearHead(loader, 0) {}

  void forward(Step& step, Input in, Output logits) const { step.ops().project(in, {{&linear_, logits, finish_}}); }

 protected:
  /// By default it has an output for each token of the vocabulary.
  LinearHead(const Loader& loader, float cap, std::optional<size_t> outputs = {});

 private:
  Linear linear_;
  Elementwise finish_;
};

/// A `LinearHead` whose logits are soft-capped at `final_logit_softcapping`, unless that key is 0 or absent.
struct CappedHead : LinearHead {
  explicit CappedHead(const Loader& loader) : LinearHead(loader, loader.get<float>("final_logit_softcapping", 0)) {}
};

template <>
inline constexpr bool portable<LinearHead> = true;
template <>
inline constexpr bool portable<CappedHead> = true;

}  // namespace tfx

#ifndef TFX_COMPILED
#include "tfx/policy/embedding-inl.hpp"
#endif
