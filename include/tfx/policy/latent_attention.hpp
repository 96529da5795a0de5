#pragma once

#include "tfx/policy/attention.hpp"

namespace tfx {
namespace detail {

struct LatentSizes {
  explicit LatentSizes(const Loader& loader)
      : heads(loader.size("attention.head_count")),
        rank(loader.size("attention.kv_lora_rank")),
        rotated(loader.get<uint32_t>("rope.dimension_count")),
        // Files that split `attn_kv_b` moved the head sizes to the _mla keys.
        key(loader.size("attention.key_length_mla", loader.find<size_t>("attention.key_length"))),
        value(loader.size("attention.value_length_mla", loader.find<size_t>("attention.value_length"))) {
    loader.require(rotated < key, "rope.dimension_count", "be below the key length");
  }

  /// The part of a key that is not rotated.
  size_t plain() const { return key - rotated; }

  size_t heads, rank, rotated, key, value;
};

/// Every head attends to the one cached row [latent | rotated key], and averages its latent part.
inline AttentionShape latent_shape(const Loader& loader, const LatentSizes& sizes) {
  // YaRN's magnitude goes into the scale, because it applies to the unrotated dimensions too.
  const float magnitude = 1 + loader.get<float>("rope.scaling.yarn_log_multiplier", 0) * std::log(rope_factor(loader));
  return {.heads = sizes.heads,
          .kv_heads = 1,
          .key_size = sizes.rank + sizes.rotated,
          .value_size = sizes.rank,
          .scale = magnitude * magnitude / std::sqrt(static_cast<float>(sizes.key)),
          .latent = true};
}

inline NormSite latent_norm_site(const Loader& loader, std::string_view name, size_t rank) {
  constexpr std::string_view key = "attention.latent_norm_epsilon";
  return {name, rank, 1, loader.find<float>(key) ? std::optional(loader.positive(key)) : std::nullopt};
}

/// Per head, the matrices from a query to the latent space and from the latent space to a value.
struct LatentMaps {
  LatentMaps(const Loader& loader, const LatentSizes& sizes) {
    std::vector<Tensor> keys, values;
    if (loader.has("attn_kv_b")) {
      const size_t stride = sizes.plain() + sizes.value;
      const Tensor both = loader.tensor("attn_kv_b", {sizes.rank, sizes.heads * stride});
      for (size_t h = 0; h < sizes.heads; ++h) {
        keys.push_back(both.slice(h * stride, sizes.plain()).transposed());
        values.push_back(both.slice(h * stride + sizes.plain(), sizes.value));
      }
    }
    // Some files have both forms, and then the split one needs no second rounding.
    if (keys.empty() || loader.has("attn_k_b")) {
      keys = per_head(loader, "attn_k_b", sizes.plain(), sizes.rank, sizes.heads);
      values = per_head(loader, "attn_v_b", sizes.rank, sizes.value, sizes.heads);
    }
    absorb = loader.matrix(std::move(keys), Loader::Precision::high);
    expand = loader.matrix(std::move(values));
  }

  Matrix absorb, expand;

 private:
  static std::vector<Tensor> per_head(const Loader& loader, std::string_view name, size_t inputs, size_t outputs,
                                      size_t heads) {
    const Tensor all = loader.tensor(
        name, loader.extent(name, 2) == 1U ? Shape{inputs, outputs * heads} : Shape{inputs, outputs, heads});
    std::vector<Tensor> stack;
    stack.reserve(heads);
    for (size_t h = 0; h < heads; ++h) stack.push_back(all.slice(h * outputs, outputs));
    return stack;
  }
};

/// All of latent attention but the cache and the softmax: the way into the latent space, and the way out of it.
template <class Position, class Norm>
class LatentProjections {
 public:
  /// A step's rows in the latent space.
  struct Latents {
    Input narrow_queries;  ///< what the bottleneck holds, if there is one
    Rows q, k;
  };

  LatentProjections(const Loader& loader, const LatentSizes& sizes)
      : sizes_(sizes),
        compress_(loader.linear("attn_kv_a_mqa", loader.width(), sizes.rank + sizes.rotated)),
        latent_norm_(loader, latent_norm_site(loader, "attn_kv_a_norm", sizes.rank)),
        maps_(loader, sizes),
        output_(loader.linear("attn_output", sizes.heads * sizes.value, loader.width())),
        position_(loader, sizes.rotated) {
    const auto query_rank = loader.get<uint32_t>("attention.q_lora_rank", 0);
    if (query_rank == 0) {
      query_ = loader.linear("attn_q", loader.width(), sizes.heads * sizes.key);
    } else {
      query_ = loader.linear("attn_q_a", loader.width(), query_rank);
      bottleneck_.emplace(loader, query_rank, sizes.heads * sizes.key);
    }
  }

  Latents enter(Step& step, Input in) const {
    Ops& ops = step.ops();
    const auto rows_for = [&](size_t width) { return step.scratch(in.rows.count, width); };
    const size_t rank = sizes_.rank, rotated = sizes_.rotated, cached = rank + rotated;
    Rows q = rows_for(query_.weight.rows);
    const Rows k = rows_for(cached);
    ops.project(in, {{&query_, q}, {&compress_, k}});
    Input narrow = q;
    if (bottleneck_) {
      narrow = normed(step, bottleneck_->norm, std::exchange(q, rows_for(sizes_.heads * sizes_.key)));
      ops.project(narrow, bottleneck_->widen, q);
    }
    latent_norm_.forward(step, k.columns(0, rank), k.columns(0, rank));

    const Rows heads = q.split(sizes_.key), absorbed = rows_for(sizes_.heads * cached);
    if (rotated > 0) {
      const Rows turned = rows_for(sizes_.heads * rotated);
      position_.forward(step, k.columns(rank, rotated));
      ops.copy(heads.columns(sizes_.plain(), rotated), turned.split(rotated));
      position_.forward(step, turned);
      ops.copy(turned.split(rotated), absorbed.split(cached).columns(rank, rotated));
    }
    ops.project_heads(heads.columns(0, sizes_.plain()), maps_.absorb, absorbed.split(cached).columns(0, rank));
    return {narrow, absorbed, k};
  }

  /// `averages` has each head's weighted average of the latents.
  void leave(Step& step, Rows averages, Output out) const {
    const Rows values = step.scratch(averages.count, sizes_.heads * sizes_.value);
    step.ops().project_heads(averages.split(sizes_.rank), maps_.expand, values.split(sizes_.value));
    step.ops().project(values, output_, out);
  }

 private:
  struct Bottleneck {
    Bottleneck(const Loader& loader, size_t rank, size_t outputs)
        : norm(loader, latent_norm_site(loader, "attn_q_a_norm", rank)),
          widen(loader.linear("attn_q_b", rank, outputs)) {}
    Norm norm;
    Linear widen;
  };

  LatentSizes sizes_;
  Linear query_, compress_;
  std::optional<Bottleneck> bottleneck_;
  Norm latent_norm_;
  LatentMaps maps_;
  Linear output_;
  Position position_;
};

}  // namespace detail

/// DeepSeek's multi-head latent attention, on a cache of `kv_lora_rank` + `rope.dimension_count` values per token.
/// Queries pass through a normalised bottleneck if the file has `attention.q_lora_rank`.
template <class Position, class Norm>
class LatentAttention : public CachedAttention {
 public:
  explicit LatentAttention(const Loader& loader) : LatentAttention(loader, detail::LatentSizes(loader)) {}

  void forward(Step& step, Input in, Output out, States<State> caches) const {
    const auto latents = projections_.enter(step, in);
    const Rows averages = step.scratch(in.rows.count, shape().heads * shape().value_size);
    attend(step, {shape(), step.segments(), caches, latents.q, latents.k, {}, averages});
    projections_.leave(step, averages, out);
  }

 private:
  LatentAttention(const Loader& loader, const detail::LatentSizes& sizes)
      : CachedAttention(loader, detail::latent_shape(loader, sizes)), projections_(loader, sizes) {}

  detail::LatentProjections<Position, Norm> projections_;
};

template <class Position, class Norm>
inline constexpr bool portable<LatentAttention<Position, Norm>> = portable<Position> && portable<Norm>;

}  // namespace tfx
