#pragma once

// Indexers: small attention-like scorers that choose which keys each row of sparse attention reads.

#include "tfx/policy/compressor.hpp"
#include "tfx/policy/position.hpp"

namespace tfx {

/// A policy that selects keys for each row, from the layer's input and from the bottleneck of attention's queries. It
/// keeps what it needs of earlier rows in caches that it adds to the mixer's.
///
/// The result has a row for each row of the step. That lists positions in ascending order, and -1 fills the rest.
template <class P>
concept IndexerPolicy = std::constructible_from<P, const Loader&, KeyCaches&> &&
                        requires(const P& indexer, Step& step, Input in, States<KeyCaches::State> states) {
                          { indexer.select(step, in, in, states) } -> std::same_as<Rows>;
                        };

/// The last stage of an indexer: it scores cached keys against `attention.indexer.head_count` queries, and lists the
/// best. `attention.indexer.top_k` counts whatever the listing has, entries or positions.
class TopKeys {
 public:
  /// The form in which the chosen keys are listed.
  using Listing = op::SelectKeys::Listing;

  explicit TopKeys(const Loader& loader, size_t block = 1, Listing listing = Listing::entries)
      : shape_{.heads = loader.size("attention.indexer.head_count"),
               .kv_heads = 1,
               .key_size = loader.size("attention.indexer.key_length")},
        block_(block),
        listing_(listing) {
    constexpr std::string_view key = "attention.indexer.top_k";
    const size_t listed = loader.size(key), run = listing == Listing::entries ? 1 : block;
    loader.require(listed % run == 0, key, "be a multiple of the size of a block");
    budget_ =
        detail::ceil_div(std::min(listed, std::max(loader.context(), loader.size("context_length", listed))), run);
  }

  /// The shape of the cache of keys.
  const AttentionShape& shape() const { return shape_; }
  /// The positions that one key stands for.
  size_t block() const { return block_; }
  /// The width of a row's queries, over all heads.
  size_t query_width() const { return shape_.heads * shape_.key_size; }
  /// The width of a selection.
  size_t width() const { return op::SelectKeys::width(budget_, block_, listing_); }

  /// `weights` has one for each head, or is empty. A positive factor on all scores changes nothing, so none is applied.
  Rows select(Step& step, const KeyCaches::Cache& keys, States<KeyCaches::State> states, Rows queries,
              Rows weights = {}) const {
    const Rows selection = step.scratch(queries.count, width());
    for (size_t s = 0; s < states.size(); ++s) {
      const Segment& segment = step.segments()[s];
      step.ops().run(op::SelectKeys{keys.view(*states[s]), segment.position, budget_, listing_, queries.slice(segment),
                                    weights.width > 0 ? weights.slice(segment) : Rows{}, selection.slice(segment)});
    }
    return selection;
  }

 private:
  AttentionShape shape_;
  size_t block_, budget_ = 0;
  Listing listing_;
};

namespace detail {

/// The queries of DeepSeek's indexers, which come from attention's bottleneck, and a weight for each of their heads.
struct WeightedQueries {
  WeightedQueries(const Loader& loader, const TopKeys& top)
      : widen(loader.linear("indexer.attn_q_b", loader.size("attention.q_lora_rank"), top.query_width())),
        weigh(loader.linear("indexer.proj", loader.width(), top.shape().heads, Loader::Precision::stored)) {}

  /// Returns the queries and the weights.
  std::pair<Rows, Rows> forward(Step& step, Input in, Input narrow_queries) const {
    const Rows queries = step.scratch(in.rows.count, widen.weight.rows);
    const Rows weights = step.scratch(in.rows.count, weigh.weight.rows);
    step.ops().project(narrow_queries, widen, queries);
    step.ops().project(in, weigh, weights);
    return {queries, weights};
  }

  Linear widen, weigh;
};

/// The keys of a lightning indexer. Their norm keeps its own epsilon, whatever the model's is.
struct IndexerKeys {
  IndexerKeys(const Loader& loader, size_t size)
      : linear(loader.linear("indexer.attn_k", loader.width(), size)),
        norm(loader, {"indexer.k_norm", size, 1, 1e-6F}) {}

  void forward(Step& step, Input in, Rows keys) const {
    step.ops().project(in, linear, keys);
    norm.forward(step, keys, keys);
  }

  Linear linear;
  LayerNorm norm;
};

}  // namespace detail

/// DeepSeek-V3.2's lightning indexer. Each position has one small key, whose score is the weighted sum over heads of
/// max(0, query · key).
template <class Position>
class LightningIndexer {
 public:
  /// Reads how many keys a row selects.
  static TopKeys top_keys(const Loader& loader) { return TopKeys(loader); }

  LightningIndexer(const Loader& loader, KeyCaches& caches)
      : top_(top_keys(loader)),
        queries_(loader, top_),
        keys_(loader, top_.shape().key_size),
        position_(loader, top_.shape().key_size),
        cache_(caches.add(top_.shape())) {}

  Rows select(Step& step, Input in, Input narrow_queries, States<KeyCaches::State> states) const {
    const Rows keys = step.scratch(in.rows.count, top_.shape().key_size);
    keys_.forward(step, in, keys);
    position_.forward(step, keys);
    cache_.store(step, states, keys);
    const auto [queries, weights] = queries_.forward(step, in, narrow_queries);
    position_.forward(step, queries);
    return top_.select(step, cache_, states, queries, weights);
  }

 private:
  TopKeys top_;
  detail::WeightedQueries queries_;
  detail::IndexerKeys keys_;
  Position position_;
  KeyCaches::Cache cache_;
};

/// GLM-5-Next's indexer: a lightning indexer without positions, whose keys are pooled in blocks of
/// `attention.indexer.kpool` under learned weights. It selects whole blocks, and the row's own unfinished one.
class PooledIndexer {
 public:
  /// Reads how many keys a row selects, and in blocks of what size.
  static TopKeys top_keys(const Loader& loader) {
    const bool tail = loader.get<bool>("attention.indexer.kpool_select_tail", true);
    return TopKeys(loader, loader.size("attention.indexer.kpool"),
                   tail ? TopKeys::Listing::positions_and_tail : TopKeys::Listing::positions);
  }

  PooledIndexer(const Loader& loader, KeyCaches& caches)
      : top_(top_keys(loader)),
        queries_(loader, top_),
        keys_(loader, size()),
        logits_(loader.linear("indexer_compressor_gate", loader.width(), size())),
        pool_(loader, caches, top_.shape(),
              {.block = top_.block(), .bias = loader.vector("indexer_compressor_ape", {size(), top_.block()})}) {}

  Rows select(Step& step, Input in, Input narrow_queries, States<KeyCaches::State> states) const {
    const Rows rows = step.scratch(in.rows.count, pool_.row_width());
    keys_.forward(step, in, rows.columns(0, size()));
    step.ops().project(in, logits_, rows.columns(size(), size()));
    pool_.forward(step, rows, states);
    const auto [queries, weights] = queries_.forward(step, in, narrow_queries);
    return top_.select(step, pool_.keys(), states, queries, weights);
  }

 private:
  size_t size() const { return top_.shape().key_size; }

  TopKeys top_;
  detail::WeightedQueries queries_;
  detail::IndexerKeys keys_;
  Linear logits_;
  BlockPool pool_;
};

/// Qwen4's indexer. A block of `attention.compress_ratios` positions has the mean of their keys, and all heads count
/// alike. It selects whole blocks, and the row's own unfinished one.
template <class Pairing>
class BlockIndexer {
 public:
  /// Reads how many keys a row selects, and in blocks of what size.
  static TopKeys top_keys(const Loader& loader) {
    return TopKeys(loader, loader.size("attention.compress_ratios"), TopKeys::Listing::positions_and_tail);
  }

  BlockIndexer(const Loader& loader, KeyCaches& caches)
      : top_(top_keys(loader)),
        queries_(loader.linear("indexer.q_proj", loader.width(), top_.query_width())),
        keys_(loader.linear("indexer.k_proj", loader.width(), size())),
        query_norm_(loader, {"indexer.q_norm", size()}),
        position_(loader, size()),
        pool_(loader, caches, top_.shape(),
              {.block = top_.block(),
               .norm = RmsNorm(loader, {"indexer.k_norm", size()}).fused(),
               .rotation = position_.fused()}) {}

  Rows select(Step& step, Input in, Input /*narrow_queries*/, States<KeyCaches::State> states) const {
    const Rows queries = step.scratch(in.rows.count, top_.query_width()), keys = step.scratch(in.rows.count, size());
    step.ops().project(in, {{&queries_, queries}, {&keys_, keys}});
    pool_.forward(step, keys, states);
    query_norm_.forward(step, queries, queries);
    position_.forward(step, queries);
    return top_.select(step, pool_.keys(), states, queries);
  }

 private:
  size_t size() const { return top_.shape().key_size; }

  TopKeys top_;
  Linear queries_, keys_;
  RmsNorm query_norm_;
  Rope<Pairing> position_;
  BlockPool pool_;
};

/// An indexer that only the layers which `attention.indexer.types` marks have. The others keep no keys for it, and use
/// the latest selection, which is a shared value. `Indexer` needs `static TopKeys top_keys(const Loader&)`.
template <class Indexer>
class SharedIndexer {
 public:
  SharedIndexer(const Loader& loader, KeyCaches& caches) {
    constexpr std::string_view key = "attention.indexer.types", name = "selected_keys";
    const size_t width = Indexer::top_keys(loader).width();
    if (!loader.get<bool>(key, true)) {
      selection_ = loader.consume(name, width);
      return;
    }
    own_.emplace(loader, caches);
    if (std::ranges::count(loader.global().get<std::vector<int64_t>>(key, {}), 0) > 0) {
      selection_ = loader.produce(name, width);
    }
  }

  Rows select(Step& step, Input in, Input narrow_queries, States<KeyCaches::State> states) const {
    const Rows shared = selection_ ? step.shared(*selection_) : Rows{};
    if (!own_) return shared;
    const Rows selection = own_->select(step, in, narrow_queries, states);
    if (selection_) step.ops().copy(selection, shared);
    return selection;
  }

 private:
  std::optional<Indexer> own_;
  std::optional<SharedValue> selection_;
};

template <class Position>
inline constexpr bool portable<LightningIndexer<Position>> = portable<Position>;
template <>
inline constexpr bool portable<PooledIndexer> = true;
template <class Pairing>
inline constexpr bool portable<BlockIndexer<Pairing>> = true;
template <class Indexer>
inline constexpr bool portable<SharedIndexer<Indexer>> = portable<Indexer>;

}  // namespace tfx
