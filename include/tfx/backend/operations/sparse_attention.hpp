#pragma once

// The operations of sparse and compressed attention. Each takes consecutive rows of one sequence, and reads caches that
// `Ops::attend` has filled.
//
// A selection is a row of floats, so that it can be a shared value. It lists entries of a cache in ascending order, and
// -1 fills the rest of the row.

#include "tfx/backend/operations/attention.hpp"

namespace tfx {

/// A `KvCache` as an operand. It has an entry for each `block` positions, which a row sees once all of them have come.
struct CacheView {
  CacheView() = default;
  explicit CacheView(const KvCache& cache, size_t positions_per_entry = 1)
      : shape(cache.shape()),
        block(positions_per_entry),
        entries{{},
                static_cast<uint32_t>(cache.size()),
                static_cast<uint32_t>(detail::KvTiles::slots(cache)),
                detail::KvTiles::memory(cache)} {}

  /// The entry after the last that the row at `position` can see.
  constexpr size_t end_for(size_t position) const { return (position + 1) / block; }

  /// Whether it has all the entries of the first `positions` positions.
  bool covers(size_t positions) const { return block > 0 && positions / block <= entries.end; }

  AttentionShape shape;
  size_t block = 1;
  detail::CachedSegment entries;
};

namespace op {

/// Makes one key of each block of cached rows. A row is [values | logits], and each channel of the key is the values'
/// average under the softmax of their logits. Without a bias there are no logits, and the key is the plain mean.
struct PoolBlocks {
  CacheView rows;
  size_t block = 1, first_block = 0;
  /// Whether values and logits are twice as wide as a key. Their first halves then go into the next block's key.
  bool overlapping = false;
  Vector bias;  ///< [block][the logits of a row]
  Rows out;     ///< a key for each block

  /// The values that one position gives to the pooling.
  constexpr size_t values_per_row() const { return overlapping ? 2 * out.width : out.width; }

  void operands(Operands& operands) {
    operands.read(rows.entries.tiles, bias);
    operands.overwrite(out);
  }
  void check() const {
    detail::require(block > 0 && rows.covers((first_block + out.count) * block), "PoolBlocks", "a block is not whole");
    detail::require(rows.shape.key_size == (bias.empty() ? 1 : 2) * values_per_row() &&
                        (bias.empty() || bias.size() == block * values_per_row()),
                    "PoolBlocks", "the cached rows or the bias do not fit the keys");
  }
  void run(Cpu& cpu) const;
};

/// Selects for each row the `budget` entries with the largest sum over heads of weight * max(0, query · key). Of equal
/// scores the earlier wins.
struct SelectKeys {
  /// What a selection lists, where an entry stands for a block of positions.
  enum class Listing : uint8_t {
    entries,
    positions,
    positions_and_tail,  ///< also those of the row's own block, if that is not whole yet
  };

  /// The width of a selection.
  static constexpr size_t width(size_t budget, size_t block, Listing listing) {
    return listing == Listing::entries ? budget : budget * block + (listing == Listing::positions ? 0 : block - 1);
  }

  CacheView keys;       ///< one key head in F16, without values
  size_t position = 0;  ///< of the first row
  size_t budget = 0;
  Listing listing = Listing::entries;
  Rows queries;  ///< heads side by side
  Rows weights;  ///< one for each head; all are 1 if it is empty
  Rows out;

  void operands(Operands& operands) {
    operands.read(keys.entries.tiles, queries, weights);
    operands.overwrite(out);
  }
  void check() const {
    const AttentionShape& shape = keys.shape;
    detail::require(shape.kv_heads == 1 && !shape.latent && !shape.quantized && shape.window == 0, "SelectKeys",
                    "the cache must hold one plain key for each entry");
    detail::require(budget > 0 && keys.covers(position + out.count), "SelectKeys", "there is nothing to select from");
    detail::require(position + out.count <= size_t{1} << 24, "SelectKeys", "a float cannot hold such a position");
    detail::require_shape("SelectKeys", queries, out.count, shape.heads * shape.key_size);
    if (weights.width > 0) detail::require_shape("SelectKeys", weights, out.count, shape.heads);
    detail::require_shape("SelectKeys", out, out.count, width(budget, keys.block, listing));
  }
  Workload workload() const {
    const size_t seen = keys.end_for(position + out.count / 2), scored = seen > budget ? seen : 0;
    return {scored * keys.shape.key_size * sizeof(detail::Half), out.count * scored * queries.width};
  }
  void run(Cpu& cpu) const;
};

/// Attention in which each row reads only its own keys, so that its cost does not depend on how many others there are.
/// One softmax spans the keys of both sources.
struct AttendSelected {
  /// Keys and values to attend to. Without a selection, a row sees all entries that causality and the window allow.
  struct Source {
    CacheView cache;
    Rows selection{};

    /// A bound on the keys that the row at `position` sees.
    size_t most_keys(size_t position) const {
      const size_t end = cache.end_for(position), first = end == 0 ? 0 : cache.shape.first_visible(end - 1);
      return selection.width > 0 ? std::min(selection.width, end - first) : end - first;
    }
  };

  /// The first gives the scale. The second is optional, and has the same heads.
  std::array<Source, 2> sources;
  size_t position = 0;  ///< of the first row
  Vector sinks;         ///< optional: for each head, a score that joins the softmax and has no value
  Rows q, out;          ///< heads side by side

  /// The shape of the first source.
  const AttentionShape& shape() const { return sources[0].cache.shape; }
  /// The sources that are in use.
  std::span<const Source> used() const { return {sources.data(), sources[1].cache.shape.heads > 0 ? 2U : 1U}; }

  void operands(Operands& operands) {
    for (Source& source : sources) operands.read(source.cache.entries.tiles, source.selection);
    operands.read(sinks, q);
    operands.overwrite(out);
  }
  void check() const {
    const auto heads_of = [](const AttentionShape& of) {
      return std::array{of.heads, of.kv_heads, of.key_size, of.value_size};
    };
    detail::require(shape().kv_heads > 0 && shape().heads % shape().kv_heads == 0 &&
                        (sinks.empty() || sinks.size() == shape().heads),
                    "AttendSelected", "the numbers of heads disagree");
    detail::require_shape("AttendSelected", q, q.count, shape().heads * shape().key_size);
    detail::require_shape("AttendSelected", out, q.count, shape().heads * shape().value_size);
    for (const auto& [cache, selection] : used()) {
      detail::require(heads_of(cache.shape) == heads_of(shape()), "AttendSelected", "the caches have other heads");
      detail::require(cache.covers(position + q.count), "AttendSelected", "a cache lacks entries that the rows see");
      detail::require(selection.width == 0 || selection.count == q.count, "AttendSelected",
                      "a selection is for other rows");
    }
  }
  Workload workload() const {
    Workload work;
    for (const Source& source : used()) {
      const size_t keys = source.most_keys(position + q.count / 2);
      work += {keys * detail::KvLayout(source.cache.shape).tile_bytes / detail::KvLayout::tile,
               q.count * keys * (q.width + out.width)};
    }
    return work;
  }
  void run(Cpu& cpu) const;
};

}  // namespace op
}  // namespace tfx

#ifndef TFX_COMPILED
#include "tfx/backend/cpu/indexer-inl.hpp"
#include "tfx/backend/cpu/sparse_attention-inl.hpp"
#endif
