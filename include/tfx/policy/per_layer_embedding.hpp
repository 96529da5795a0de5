#pragma once

// Gemma's per-layer embeddings: each token has a short vector for every layer, which gates a small branch there.

#include "tfx/policy/activation.hpp"
#include "tfx/policy/norm.hpp"

namespace tfx {

/// A part of a `Prologue` that makes the vectors of all layers, each of `embedding_length_per_layer_input` values. A
/// vector blends a row of `per_layer_token_embd` with a normalised projection of the token's embedding.
template <class Norm>
class PerLayerEmbedding {
 public:
  static bool matches(const Loader& loader) { return loader.get<size_t>("embedding_length_per_layer_input", 0) > 0; }

  explicit PerLayerEmbedding(const Loader& loader)
      : size_(loader.size("embedding_length_per_layer_input")),
        table_(loader.table("per_layer_token_embd", {size_ * loader.layer_count(), loader.vocabulary_size()})),
        projection_(loader.linear("per_layer_model_proj", loader.width(), table_.columns())),
        norm_(loader, NormSite{"per_layer_proj_norm", size_}),
        vectors_(loader.produce("per_layer_embedding", table_.columns())) {}

  void forward(Step& step, Rows x) const {
    const Rows vectors = step.shared(vectors_), projected = step.scratch(x.count, vectors.width);
    step.ops().look_up(table_, step.tokens(), vectors);
    step.ops().project(x, projection_, projected);
    step.ops().copy(projected, projected, 1 / std::sqrt(static_cast<float>(x.width)));
    norm_.forward(step, projected, projected);
    step.ops().copy(vectors, {projected, true}, std::sqrt(static_cast<float>(size_)));
    step.ops().copy(projected, vectors, std::sqrt(0.5F));
  }

 private:
  size_t size_;
  Tensor table_;
  Linear projection_;
  Norm norm_;
  SharedValue vectors_;
};

/// An FFN whose up values are this layer's vector from `PerLayerEmbedding`: proj(activation(inp_gate(x)) * vector).
template <class Activation>
class PerLayerGate {
 public:
  explicit PerLayerGate(const Loader& loader)
      : size_(loader.size("embedding_length_per_layer_input")),
        first_(size_ * loader.layer().value_or(0)),
        gate_(loader.linear("inp_gate", loader.width(), size_)),
        output_(loader.linear("proj", size_, loader.width())),
        activation_(load_activation<Activation>(loader)),
        vectors_(loader.consume("per_layer_embedding", size_ * loader.layer_count())) {}

  void forward(Step& step, Input in, Output out) const {
    const Rows hidden = step.scratch(in.rows.count, size_);
    step.ops().project(in, {{&gate_, hidden, activation_}});
    step.ops().multiply(hidden, step.shared(vectors_).columns(first_, size_));
    step.ops().project(hidden, output_, out);
  }

 private:
  size_t size_, first_;
  Linear gate_, output_;
  Elementwise activation_;
  SharedValue vectors_;
};

template <class Norm>
inline constexpr bool portable<PerLayerEmbedding<Norm>> = portable<Norm>;
template <class Activation>
inline constexpr bool portable<PerLayerGate<Activation>> = true;

}  // namespace tfx
