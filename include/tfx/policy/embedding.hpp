#pragma once

// The two ends of a model: tokens to rows, and rows to logits.

#include "tfx/policy/branch.hpp"
#include "tfx/policy/loader.hpp"

namespace tfx {

template <class P>
concept EmbeddingPolicy =
    std::constructible_from<P, const Loader&> && requires(const P& embedding, Step& step, std::span<const Token> tokens,
                                                          Rows out) { embedding.forward(step, tokens, out); };

/// Maps normalised rows to logits.
template <class P>
concept HeadPolicy = std::constructible_from<P, const Loader&> && Branch<P>;

/// Rows of `token_embd`.
class TokenEmbedding {
 public:
  explicit TokenEmbedding(const Loader& loader)
      : table_(loader.table("token_embd", {loader.width(), loader.vocabulary_size()})) {}

  void forward(Step& step, std::span<const Token> tokens, Rows out) const { step.ops().look_up(table_, tokens, out); }

 private:
  Tensor table_;
};

/// Rows of `token_embd`, times the square root of their width.
struct ScaledEmbedding : TokenEmbedding {
  using TokenEmbedding::TokenEmbedding;

  void forward(Step& step, std::span<const Token> tokens, Rows out) const {
    TokenEmbedding::forward(step, tokens, out);
    step.ops().copy(out, out, std::sqrt(static_cast<float>(out.width)));
  }
};

/// `output`, or `token_embd` if the file has none, with `output.bias` if it has one.
class LinearHead {
 public:
  explicit LinearHead(const Loader& loader) : LinearHead(loader, 0) {}

  void forward(Step& step, Input in, Output logits) const { step.ops().project(in, {{&linear_, logits, finish_}}); }

 protected:
  LinearHead(const Loader& loader, float cap) : finish_{cap > 0 ? Elementwise::soft_cap : Elementwise::identity, cap} {
    const size_t vocabulary = loader.vocabulary_size();
    const Tensor weight = loader.tensor(loader.has("output") ? "output" : "token_embd", {loader.width(), vocabulary});
    linear_ = {loader.matrix({weight.named("output.weight")}, Loader::Precision::high),
               loader.optional_vector("output.bias", {vocabulary})};
  }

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
