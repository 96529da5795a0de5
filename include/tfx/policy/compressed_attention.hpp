#pragma once

#include "tfx/policy/indexer.hpp"

namespace tfx {
namespace detail {

/// DeepSeek-V4 rotates the end of each head. The layers that compress have a base of their own, and only they use YaRN.
inline Rotation trailing_rotation(const Loader& loader, size_t head_size, bool compresses) {
  const size_t rotated = loader.size("rope.dimension_count");
  loader.require(rotated % 2 == 0 && rotated <= head_size, "rope.dimension_count", "be even and at most the head size");
  const auto scaling = loader.get<std::string>("rope.scaling.type", "none");
  loader.require(scaling == "yarn" || rope_factor(loader) == 1, "rope.scaling.type", "be yarn, or scale nothing");

  const double base =
      compresses ? loader.positive("attention.compress_rope_freq_base") : loader.positive("rope.freq_base", 10000);
  std::vector<float> frequencies(rotated / 2);
  for (size_t i = 0; i < frequencies.size(); ++i) {
    frequencies[i] = static_cast<float>(std::pow(base, -static_cast<double>(2 * i) / static_cast<double>(rotated)));
  }
  if (compresses && scaling == "yarn") apply_yarn(loader, base, rope_factor(loader), frequencies);
  return {.head_size = head_size,
          .offset = head_size - rotated,
          .adjacent = true,
          .frequencies = loader.keep(std::move(frequencies))};
}

inline Rotation inverse_of(const Loader& loader, Rotation rotation) {
  std::vector<float> backwards(rotation.frequencies.size());
  std::ranges::transform(rotation.frequencies, backwards.begin(), std::negate{});
  rotation.frequencies = loader.keep(std::move(backwards));
  return rotation;
}

/// A lightning indexer whose keys come from a compressor of its own. It lists blocks, not positions.
class CompressedIndexer {
 public:
  CompressedIndexer(const Loader& loader, KeyCaches& caches, size_t block)
      : top_(loader, block),
        queries_(loader, top_),
        rotation_(trailing_rotation(loader, top_.shape().key_size, true)),
        compressor_(loader.renamed("indexer_*"), caches, top_.shape(), block, true, rotation_) {}

  Rows select(Step& step, Input in, Input narrow_queries, States<KeyCaches::State> states) const {
    compressor_.forward(step, in, states);
    const auto [queries, weights] = queries_.forward(step, in, narrow_queries);
    step.ops().rotate(rotation_, step.segments(), queries);
    return top_.select(step, compressor_.keys(), states, queries, weights);
  }

 private:
  TopKeys top_;
  WeightedQueries queries_;
  Rotation rotation_;
  Compressor compressor_;
};

}  // namespace detail

/// DeepSeek-V4's attention. All heads share one key for each position, which is also its value. One softmax, with
/// sinks, spans a sliding window of those and one compressed key for each block of `attention.compress_ratios`
/// positions.
///
/// A layer with a ratio of 0 has only the window. One with an indexer, as those of ratio 4 are, compresses overlapping
/// blocks and reads only the selected ones. Any other reads all of its blocks.
class CompressedAttention : public KeyCaches {
 public:
  explicit CompressedAttention(const Loader& loader)
      : CompressedAttention(loader, load_shape(loader), loader.get<uint32_t>("attention.compress_ratios", 0)) {}

  void forward(Step& step, Input in, Output out, States<State> states) const {
    Ops& ops = step.ops();
    const auto rows_for = [&](size_t width) { return step.scratch(in.rows.count, width); };
    const Rows narrow = rows_for(narrow_.weight.rows), k = rows_for(key_.weight.rows), q = rows_for(widen_.weight.rows);
    const Input narrow_queries(narrow, &narrow_norm_.fused());
    ops.project(in, {{&narrow_, narrow}, {&key_, k}});
    ops.project(narrow_queries, widen_, q);
    ops.normalize({.width = k.width, .epsilon = key_norm_.fused().epsilon}, q, q);
    ops.rotate(rotation_, step.segments(), q);
    window_.store(step, states, {{}, step.segments(), {}, {}, k, {}, {}, nullptr, &key_norm_.fused(), &rotation_});

    KeySource blocks;
    if (compressor_) {
      compressor_->forward(step, in, states);
      blocks = {&compressor_->keys(), indexer_ ? indexer_->select(step, in, narrow_queries, states) : Rows{}};
    }
    const Rows averages = rows_for(q.width), grouped = rows_for(output_.weight.columns);
    attend_selected(step, states, {{{&window_}, blocks}}, q, averages, sinks_);
    // The values were rotated as keys. Turning their average back leaves only their distances in it.
    ops.rotate(inverse_, step.segments(), averages);
    ops.project_heads(averages.split(groups_.columns), groups_, grouped.split(groups_.rows));
    ops.project(grouped, output_, out);
  }

 private:
  CompressedAttention(const Loader& loader, AttentionShape shape, size_t ratio)
      : KeyCaches(loader),
        window_(add(shape)),
        narrow_(loader.linear("attn_q_a", loader.width(), loader.size("attention.q_lora_rank"))),
        widen_(loader.linear("attn_q_b", narrow_.weight.rows, shape.heads * shape.key_size)),
        key_(loader.linear("attn_kv", loader.width(), shape.key_size)),
        groups_(load_groups(loader, shape)),
        output_(loader.linear("attn_output_b", groups_.count * groups_.rows, loader.width())),
        narrow_norm_(loader, {"attn_q_a_norm", narrow_.weight.rows}),
        key_norm_(loader, {"attn_kv_a_norm", shape.key_size}),
        sinks_(loader.vector("attn_sinks", {shape.heads})),
        rotation_(detail::trailing_rotation(loader, shape.key_size, ratio > 0)),
        inverse_(detail::inverse_of(loader, rotation_)) {
    if (ratio == 0) return;
    const bool indexed = ratio == 4 || loader.has("indexer.proj");
    shape.window = 0;
    compressor_.emplace(loader.renamed("attn_*"), *this, shape, ratio, indexed, rotation_);
    if (indexed) indexer_.emplace(loader, *this, ratio);
  }

  static AttentionShape load_shape(const Loader& loader) {
    const size_t size = loader.size("attention.key_length");
    return {.heads = loader.size("attention.head_count"),
            .kv_heads = 1,
            .key_size = size,
            .value_size = size,
            .scale = 1 / std::sqrt(static_cast<float>(size)),
            .window = loader.size("attention.sliding_window"),
            .latent = true,
            .quantized = loader.quantized_cache()};
  }

  /// The first output projection has a matrix for each group of heads.
  static Matrix load_groups(const Loader& loader, const AttentionShape& shape) {
    const size_t groups = loader.size("attention.output_group_count"), rank = loader.size("attention.output_lora_rank");
    loader.require(shape.heads % groups == 0, "attention.output_group_count", "divide the number of heads");
    const size_t inputs = shape.heads / groups * shape.value_size;
    const bool stacked = loader.extent("attn_output_a", 2) > 1U;
    const Tensor all =
        loader.tensor("attn_output_a", stacked ? Shape{inputs, rank, groups} : Shape{inputs, rank * groups});
    return loader.matrix(detail::stripes(all, 0, rank, rank));
  }

  Cache window_;
  Linear narrow_, widen_, key_;
  Matrix groups_;
  Linear output_;
  RmsNorm narrow_norm_, key_norm_;
  Vector sinks_;
  Rotation rotation_, inverse_;
  std::optional<Compressor> compressor_;
  std::optional<detail::CompressedIndexer> indexer_;
};

template <>
inline constexpr bool portable<CompressedAttention> = true;

}  // namespace tfx
