#pragma once

// Policies that make one key of each block of positions.

#include "tfx/policy/key_caches.hpp"
#include "tfx/policy/norm.hpp"

namespace tfx {

/// How `BlockPool` makes a key. It pools as `op::PoolBlocks` does, normalises, and rotates to the block's first
/// position.
struct PoolingRule {
  size_t block = 1;
  bool overlapping = false;
  Vector bias{};         ///< without one, rows have no logits and the key is their mean
  Normalization norm{};  ///< of width 0 if absent
  Rotation rotation{};   ///< for heads of size 0 if absent
  /// Whether all rows are kept, so that a sequence can go back to any position. Otherwise only the latest are.
  bool keeps_rows = true;
};

/// A cache with one key for each whole block of positions, and a cache of the rows that the keys are made of.
class BlockPool {
 public:
  BlockPool(const Loader& loader, KeyCaches& caches, const AttentionShape& keys, const PoolingRule& rule)
      : rule_(rule), rows_(caches.add(row_shape(keys.key_size, rule))), keys_(caches.add(keys, rule.block)) {
    // The keys' positions count blocks, so they turn that much faster.
    for (Vector* table : {&rule_.rotation.frequencies, &rule_.rotation.long_frequencies}) {
      if (table->empty()) continue;
      std::vector<float> faster(table->begin(), table->end());
      for (float& frequency : faster) frequency *= static_cast<float>(rule.block);
      *table = loader.keep(std::move(faster));
    }
  }

  /// The cache of the pooled keys.
  const KeyCaches::Cache& keys() const { return keys_; }
  /// The width of a row: its values and then, if the rule has a bias, as many logits.
  size_t row_width() const { return rows_.shape.key_size; }

  /// Takes the step's rows, and stores the keys of the blocks that they complete.
  void forward(Step& step, Rows rows, States<KeyCaches::State> states) const {
    rows_.store(step, states, rows);
    const std::span<Segment> blocks = step.scratch<Segment>(states.size());
    size_t count = 0;
    for (size_t s = 0; s < blocks.size(); count += blocks[s++].rows) {
      const Segment& segment = step.segments()[s];
      const size_t first = segment.position / rule_.block;
      blocks[s] = {count, (segment.position + segment.rows) / rule_.block - first, first, segment.is_long};
    }
    if (count == 0) return;

    const Rows pooled = step.scratch(count, keys_.shape.key_size);
    for (size_t s = 0; s < blocks.size(); ++s) {
      step.ops().run(op::PoolBlocks{rows_.view(*states[s]), rule_.block, blocks[s].position, rule_.overlapping,
                                    rule_.bias, pooled.slice(blocks[s])});
    }
    AttentionPass pass{{}, blocks, {}, {}, pooled, {}, {}};
    if (rule_.norm.width > 0) pass.key_norm = &rule_.norm;
    if (rule_.rotation.head_size > 0) pass.rotation = &rule_.rotation;
    keys_.store(step, states, pass);
  }

 private:
  static AttentionShape row_shape(size_t key_size, const PoolingRule& rule) {
    const size_t blocks = rule.overlapping ? 2 : 1, width = blocks * key_size * (rule.bias.empty() ? 1 : 2);
    return {.heads = 1,
            .kv_heads = 1,
            .key_size = width,
            .value_size = width,
            .window = rule.keeps_rows ? 0 : blocks * rule.block,
            .latent = true};
  }

  PoolingRule rule_;
  KeyCaches::Cache rows_, keys_;
};

/// DeepSeek-V4's compressor. Each channel of a block's key averages `compressor_kv`·x, under the softmax of
/// `compressor_gate`·x plus a bias for each place in the block.
class Compressor {
 public:
  Compressor(const Loader& loader, KeyCaches& caches, const AttentionShape& keys, size_t block, bool overlapping,
             const Rotation& rotation)
      : values_(loader.linear("compressor_kv", loader.width(), (overlapping ? 2 : 1) * keys.key_size)),
        logits_(loader.linear("compressor_gate", loader.width(), values_.weight.rows)),
        pool_(loader, caches, keys,
              {.block = block,
               .overlapping = overlapping,
               .bias = loader.vector("compressor_ape", {values_.weight.rows, block}),
               .norm = RmsNorm(loader, {"compressor_norm", keys.key_size}).fused(),
               .rotation = rotation,
               .keeps_rows = false}) {}

  /// The cache of the compressed keys.
  const KeyCaches::Cache& keys() const { return pool_.keys(); }

  void forward(Step& step, Input in, States<KeyCaches::State> states) const {
    const size_t width = values_.weight.rows;
    const Rows rows = step.scratch(in.rows.count, pool_.row_width());
    step.ops().project(in, {{&values_, rows.columns(0, width)}, {&logits_, rows.columns(width, width)}});
    pool_.forward(step, rows, states);
  }

 private:
  Linear values_, logits_;
  BlockPool pool_;
};

}  // namespace tfx
