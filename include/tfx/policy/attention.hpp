#pragma once

#include <boost/mp11/algorithm.hpp>

#include "tfx/policy/mixer.hpp"
#include "tfx/policy/norm.hpp"
#include "tfx/policy/position.hpp"

namespace tfx {

/// Option: normalises each head of q and k, before the position is applied.
template <class Norm>
struct QkNorm {};

/// Option: `attn_q` gives each head a query and then a gate, whose sigmoid multiplies that head's output.
struct OutputGate {};

/// Any other option of attention adjusts its shape: the scale, the cap or the window.
template <class P>
concept AttentionOption = requires(const Loader& loader, AttentionShape& shape) { P::configure(loader, shape); };

/// Option: sees only the last `attention.sliding_window` positions, unless that key is 0 or absent.
struct SlidingWindow {
  static void configure(const Loader& loader, AttentionShape& shape) {
    shape.window = loader.get<uint32_t>("attention.sliding_window", 0);
  }
};

/// Option: soft-caps the scores at `attn_logit_softcapping`, unless that key is 0 or absent.
struct ScoreCap {
  static void configure(const Loader& loader, AttentionShape& shape) {
    shape.cap = loader.get<float>("attn_logit_softcapping", 0);
  }
};

/// Option, for encoders on the CPU: a position also sees the later ones of its step.
struct Bidirectional {
  static void configure(const Loader& /*loader*/, AttentionShape& shape) { shape.causal = false; }
};

namespace detail {

template <class Norm>
struct HeadNorms {
  HeadNorms(const Loader& loader, const AttentionShape& shape)
      : query(loader, NormSite{"attn_q_norm", shape.key_size, shape.heads}),
        key(loader, NormSite{"attn_k_norm", shape.key_size, shape.kv_heads}) {}
  Norm query, key;
};

template <>
struct HeadNorms<None> {
  HeadNorms(const Loader& /*loader*/, const AttentionShape& /*shape*/) {}
};

/// What the mixers that keep a `KvCache` share.
class CachedAttention {
 public:
  using State = KvCache;

  State make_state() const { return KvCache(shape_, device_, context_); }
  bool rewind(State& cache, size_t position) const { return cache.rewind(position); }
  void archive(State& cache, Archive& archive) const { archive(cache); }
  size_t state_bytes(size_t tokens) const { return KvCache::bytes(shape_, tokens); }

 protected:
  CachedAttention(const Loader& loader, const AttentionShape& shape)
      : shape_(shape), device_(loader.state_device()), context_(loader.context()) {
    shape_.quantized = loader.quantized_cache();
    shape_.causal ? loader.announce_cache(shape_) : loader.depend_on_later_rows();
  }

  const AttentionShape& shape() const { return shape_; }

  static void attend(Step& step, const AttentionPass& pass) {
    step.ops().attend(pass);
    if (step.observer() == nullptr || !step.observer()->attention_weights) return;
    for (const Segment& segment : step.segments()) {
      const Rows room = step.scratch(pass.shape.heads, segment.position + segment.rows);
      for (size_t i = 0; i < segment.rows; ++i) {
        const Segment token = part_of(segment, i, 1);
        const Rows weights = room.columns(0, token.position + 1);
        step.ops().attention_weights(pass, token.first_row, weights);
        step.observe("attention_weights", weights, {&token, 1});
      }
    }
  }

 private:
  AttentionShape shape_;
  Device device_;
  size_t context_;
};

inline AttentionShape load_attention_shape(const Loader& loader) {
  AttentionShape shape;
  shape.heads = loader.size("attention.head_count");
  shape.kv_heads = loader.size("attention.head_count_kv", shape.heads);
  loader.require(shape.heads % shape.kv_heads == 0, "attention.head_count_kv", "divide the number of heads");
  shape.key_size = loader.size("attention.key_length", loader.width() / shape.heads);
  shape.value_size = loader.size("attention.value_length", loader.width() / shape.heads);
  shape.scale = 1 / std::sqrt(static_cast<float>(shape.key_size));
  return shape;
}

/// The q, k and v projections, from three tensors or from `attn_qkv`.
inline std::vector<Linear> load_qkv(const Loader& loader, const AttentionShape& shape, bool gated) {
  const size_t width = loader.width(), q = shape.heads * shape.key_size * (gated ? 2 : 1);
  const size_t k = shape.kv_heads * shape.key_size, v = shape.kv_heads * shape.value_size;
  if (loader.has("attn_qkv")) return loader.split_linear("attn_qkv", width, {q, k, v});
  return {loader.linear("attn_q", width, q), loader.linear("attn_k", width, k), loader.linear("attn_v", width, v)};
}

/// Outside the rotated dimensions, the keys' bias adds the same to all of a query's scores, which the softmax ignores.
/// Some models have grown it so large that it would take most of the F16 cache's precision.
inline Vector rotated_part(const Loader& loader, Vector key_bias, const Rotation& rotation) {
  std::vector<float> kept(key_bias.size());
  for (size_t head = 0; head < kept.size(); head += rotation.head_size) {
    std::ranges::copy(key_bias.subspan(head + rotation.offset, 2 * rotation.frequencies.size()),
                      &kept[head + rotation.offset]);
  }
  return loader.keep(std::move(kept));
}

}  // namespace detail

/// Causal attention with any number of key heads: MHA, GQA or MQA. Biases are used where the file has them.
template <class Position, class... Options>
class Attention : public detail::CachedAttention {
 public:
  explicit Attention(const Loader& loader)
      : CachedAttention(loader, load_shape(loader)),
        qkv_(detail::load_qkv(loader, shape(), gated)),
        output_(loader.linear("attn_output", shape().heads * shape().value_size, loader.width())),
        norms_(loader, shape()),
        position_(loader, shape().key_size) {
    loader.require(!gated || shape().key_size == shape().value_size, "attention.value_length", "equal the key length");
    if (!std::same_as<HeadNorm, None> || shape().cap > 0) return;
    if constexpr (FusedPosition<Position>) qkv_[1].bias = detail::rotated_part(loader, qkv_[1].bias, position_.fused());
    if constexpr (std::same_as<Position, NoPosition>) qkv_[1].bias = {};
  }

  void forward(Step& step, Input in, Output out, States<State> caches) const {
    const auto rows_for = [&](size_t width) { return step.scratch(in.rows.count, width); };
    const Rows projected = rows_for(qkv_[0].weight.rows);
    AttentionPass pass{shape(),
                       step.segments(),
                       caches,
                       projected,
                       rows_for(qkv_[1].weight.rows),
                       rows_for(qkv_[2].weight.rows),
                       rows_for(output_.weight.columns)};
    step.ops().project(in, {{&qkv_[0], projected}, {&qkv_[1], pass.k}, {&qkv_[2], pass.v}});

    const size_t size = shape().key_size;
    if constexpr (gated) {
      pass.q = rows_for(projected.width / 2);
      step.ops().copy(projected.split(2 * size).columns(0, size), pass.q.split(size));
    }
    norm_and_place(step, pass);
    attend(step, pass);
    if constexpr (gated) {
      const Rows gates = projected.split(2 * size).columns(size, size);
      step.ops().activate({Elementwise::sigmoid}, gates);
      step.ops().multiply(pass.out.split(size), gates);
    }
    step.ops().project(pass.out, output_, out);
  }

 private:
  using HeadNorm = typename detail::SlotOf<QkNorm, None, Options...>::type;
  static constexpr bool gated = (std::same_as<Options, OutputGate> || ...);

  static AttentionShape load_shape(const Loader& loader) {
    AttentionShape shape = detail::load_attention_shape(loader);
    boost::mp11::mp_for_each<boost::mp11::mp_list<std::type_identity<Options>...>>(
        [&]<class Option>(std::type_identity<Option>) {
          if constexpr (AttentionOption<Option>) Option::configure(loader, shape);
        });
    return shape;
  }

  /// Leaves to the attention kernel what it can do itself. The norm comes first, so it fuses only if the position does.
  void norm_and_place(Step& step, AttentionPass& pass) const {
    if constexpr (FusedNorm<HeadNorm> && FusedPosition<Position>) {
      pass.query_norm = &norms_.query.fused();
      pass.key_norm = &norms_.key.fused();
    } else if constexpr (!std::same_as<HeadNorm, None>) {
      norms_.query.forward(step, pass.q, pass.q);
      norms_.key.forward(step, pass.k, pass.k);
    }
    if constexpr (FusedPosition<Position>) {
      pass.rotation = &position_.fused();
    } else {
      position_.forward(step, pass.q);
      position_.forward(step, pass.k);
    }
  }

  std::vector<Linear> qkv_;
  Linear output_;
  [[no_unique_address]] detail::HeadNorms<HeadNorm> norms_;
  [[no_unique_address]] Position position_;
};

template <class Position, class... Options>
inline constexpr bool portable<Attention<Position, Options...>> =
    portable<Position> && portable<typename detail::SlotOf<QkNorm, None, Options...>::type>;

}  // namespace tfx
