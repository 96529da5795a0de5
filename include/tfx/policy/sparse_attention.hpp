#pragma once

// Attention in which each row reads only the keys that an indexer selects for it.

#include "tfx/policy/indexer.hpp"
#include "tfx/policy/latent_attention.hpp"

namespace tfx {
namespace detail {

/// The shape with the format of cache that the model is being loaded with.
inline AttentionShape as_cached(const Loader& loader, AttentionShape shape) {
  shape.quantized = loader.quantized_cache();
  return shape;
}

}  // namespace detail

/// DeepSeek's sparse attention: `LatentAttention` over the positions that `Indexer` selects.
template <class Position, class Norm, class Indexer>
class SparseLatentAttention : public KeyCaches {
  static_assert(IndexerPolicy<Indexer>, "an indexer needs a constructor from (Loader, KeyCaches&), and `select`");

 public:
  explicit SparseLatentAttention(const Loader& loader) : SparseLatentAttention(loader, detail::LatentSizes(loader)) {}

  void forward(Step& step, Input in, Output out, States<State> states) const {
    const auto latents = projections_.enter(step, in);
    const Rows selection = indexer_.select(step, in, latents.narrow_queries, states);
    const Rows averages = step.scratch(in.rows.count, cache_.shape.heads * cache_.shape.value_size);
    cache_.store(step, states, latents.k);
    attend_selected(step, states, {{{&cache_, selection}}}, latents.q, averages);
    projections_.leave(step, averages, out);
  }

 private:
  SparseLatentAttention(const Loader& loader, const detail::LatentSizes& sizes)
      : KeyCaches(loader),
        cache_(add(detail::as_cached(loader, detail::latent_shape(loader, sizes)))),
        projections_(loader, sizes),
        indexer_(loader, *this) {}

  Cache cache_;
  detail::LatentProjections<Position, Norm> projections_;
  Indexer indexer_;
};

/// Qwen's sparse attention: `Attention<Position, QkNorm<Norm>, OutputGate>` over the positions that `Indexer` selects.
/// It has no bottleneck, so the indexer gets the layer's input twice.
template <class Position, class Norm, class Indexer>
class SparseGatedAttention : public KeyCaches {
  static_assert(IndexerPolicy<Indexer>, "an indexer needs a constructor from (Loader, KeyCaches&), and `select`");

 public:
  explicit SparseGatedAttention(const Loader& loader)
      : KeyCaches(loader),
        cache_(add(detail::as_cached(loader, load_attention_shape(loader)))),
        qkv_(load_qkv(loader, shape(), /*gated=*/true)),
        output_(loader.linear("attn_output", shape().heads * shape().value_size, loader.width())),
        query_norm_(loader, {"attn_q_norm", shape().key_size, shape().heads}),
        key_norm_(loader, {"attn_k_norm", shape().key_size, shape().kv_heads}),
        position_(loader, shape().key_size),
        indexer_(loader, *this) {
    loader.require(shape().key_size == shape().value_size, "attention.value_length", "equal the key length");
  }

  void forward(Step& step, Input in, Output out, States<State> states) const {
    Ops& ops = step.ops();
    const auto rows_for = [&](size_t width) { return step.scratch(in.rows.count, width); };
    const size_t size = shape().key_size;
    const Rows both = rows_for(qkv_[0].weight.rows), k = rows_for(qkv_[1].weight.rows), v = rows_for(k.width);
    const Rows q = rows_for(both.width / 2), averages = rows_for(q.width),
               gates = both.split(2 * size).columns(size, size);
    ops.project(in, {{&qkv_[0], both}, {&qkv_[1], k}, {&qkv_[2], v}});
    ops.copy(both.split(2 * size).columns(0, size), q.split(size));
    query_norm_.forward(step, q, q);
    key_norm_.forward(step, k, k);
    position_.forward(step, q);
    position_.forward(step, k);

    cache_.store(step, states, k, v);
    attend_selected(step, states, {{{&cache_, indexer_.select(step, in, in, states)}}}, q, averages);
    ops.activate({Elementwise::sigmoid}, gates);
    ops.multiply(averages.split(size), gates);
    ops.project(averages, output_, out);
  }

 private:
  const AttentionShape& shape() const { return cache_.shape; }

  Cache cache_;
  std::vector<Linear> qkv_;
  Linear output_;
  Norm query_norm_, key_norm_;
  Position position_;
  Indexer indexer_;
};

template <class Position, class Norm, class Indexer>
inline constexpr bool portable<SparseLatentAttention<Position, Norm, Indexer>> =
    portable<Position> && portable<Norm> && portable<Indexer>;
template <class Position, class Norm, class Indexer>
inline constexpr bool portable<SparseGatedAttention<Position, Norm, Indexer>> =
    portable<Position> && portable<Norm> && portable<Indexer>;

}  // namespace tfx
