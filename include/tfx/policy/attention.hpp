#pragma once

#include <boost/mp11/algorithm.hpp>
#include <tuple>

#include "tfx/policy/mixer.hpp"
#include "tfx/policy/modifiers.hpp"
#include "tfx/policy/norm.hpp"
#include "tfx/policy/position.hpp"

namespace tfx {

/// Option: normalises each head of q and k, before the position is applied.
template <class Norm>
struct QkNorm {};

/// Option: `attn_q` gives each head a query and then a gate, whose sigmoid multiplies that head's output.
struct OutputGate {};

/// Option: the layer has no keys and values of its own. It reads the cache of the latest earlier layer that has the
/// same key heads and window, so they are stored once.
struct SharedKeys {};

/// Option: in a layer that has no `attn_v`, the values are the projected keys, before their norm and position.
struct ValuesFromKeys {};

/// Option: the input is twice as wide as the model, as a residual policy that joins two rows makes it.
struct DoubledInput {};

/// An option that works on rows around the attention kernel. It is built as a modifier is, and has either member:
/// - `before_attention(Step&, const AttentionPass&)` updates the pass's q, k and v, before their norms and positions.
///   With `SharedKeys`, k and v are empty.
/// - `after_attention(Step&, Input in, Rows heads)` updates the heads' results, before the output projection. `in` is
///   the mixer's input.
template <class P>
concept AttentionHook = requires { &P::before_attention; } || requires { &P::after_attention; };

/// Any other option of attention adjusts its shape (the scale, the cap or the window), or is a `Modifier` with a
/// constructor from `(const Loader&, const AttentionShape&)`, or both.
template <class P>
concept AttentionOption = requires(const Loader& loader, AttentionShape& shape) { P::configure(loader, shape); };

/// Option: sees only the last `attention.sliding_window` positions, unless that key is 0 or absent.
struct SlidingWindow {
  static void configure(const Loader& loader, AttentionShape& shape) {
    shape.window = loader.get<uint32_t>("attention.sliding_window", 0);
  }
};

/// Option: a `SlidingWindow` in the layers that `attention.sliding_window_pattern` marks. Without that key, all layers
/// have it but the last of each `period`. As a condition, it holds in the layers that have a window.
template <size_t period>
struct WindowPattern {
  static bool matches(const Loader& loader) {
    return loader.get<uint32_t>("attention.sliding_window", 0) > 0 &&
           loader.in_pattern("attention.sliding_window_pattern", period);
  }
  static void configure(const Loader& loader, AttentionShape& shape) {
    if (matches(loader)) SlidingWindow::configure(loader, shape);
  }
};

/// Option: soft-caps the scores at `attn_logit_softcapping`, unless that key is 0 or absent.
struct ScoreCap {
  static void configure(const Loader& loader, AttentionShape& shape) {
    shape.cap = loader.get<float>("attn_logit_softcapping", 0);
  }
};

/// Option, for encoders: a position also sees the later ones. Each sequence then comes whole, and no cache is kept.
struct Bidirectional {
  static void configure(const Loader& /*loader*/, AttentionShape& shape) { shape.causal = false; }
};

namespace detail {

/// The norm of the heads of q or of k, if there is one.
template <class Norm>
struct HeadNormOf {
  HeadNormOf(const Loader& loader, const NormSite& site) : norm(loader, site) {}
  Norm norm;
};

template <>
struct HeadNormOf<None> {
  HeadNormOf(const Loader& /*loader*/, const NormSite& /*site*/) {}
};

template <class Option>
using IsModifier = std::bool_constant<MeantAsModifier<Option>>;

/// A modifier without members needs no constructor.
template <class M>
concept LoadsModifier = std::constructible_from<M, const Loader&, const AttentionShape&> ||
                        (std::is_empty_v<M> && std::default_initializable<M>);

template <class M>
M load_modifier(std::type_identity<M>, [[maybe_unused]] const Loader& loader,
                [[maybe_unused]] const AttentionShape& shape) {
  if constexpr (std::constructible_from<M, const Loader&, const AttentionShape&>) {
    return M(loader, shape);
  } else {
    return {};
  }
}

template <class First, class... Rest>
Modifiers<First, Rest...> load_modifier(std::type_identity<Modifiers<First, Rest...>>, const Loader& loader,
                                        const AttentionShape& shape) {
  return Modifiers<First, Rest...>{load_modifier(std::type_identity<First>{}, loader, shape),
                                   load_modifier(std::type_identity<Rest>{}, loader, shape)...};
}

template <class Option>
using IsHook = std::bool_constant<AttentionHook<Option>>;

/// The hooks of one `Attention`, which run in the order given.
template <class... Hooks>
class AttentionHooks {
 public:
  static constexpr bool empty = sizeof...(Hooks) == 0, all_portable = (portable<Hooks> && ...);

  AttentionHooks([[maybe_unused]] const Loader& loader, [[maybe_unused]] const AttentionShape& shape)
      : hooks_{load_modifier(std::type_identity<Hooks>{}, loader, shape)...} {}

  void before([[maybe_unused]] Step& step, [[maybe_unused]] const AttentionPass& pass) const {
    (run_before(std::get<Hooks>(hooks_), step, pass), ...);
  }
  void after([[maybe_unused]] Step& step, [[maybe_unused]] Input in, [[maybe_unused]] Rows heads) const {
    (run_after(std::get<Hooks>(hooks_), step, in, heads), ...);
  }

 private:
  template <class Hook>
  static void run_before(const Hook& hook, Step& step, const AttentionPass& pass) {
    if constexpr (requires { &Hook::before_attention; }) hook.before_attention(step, pass);
  }
  template <class Hook>
  static void run_after(const Hook& hook, Step& step, [[maybe_unused]] Input in, [[maybe_unused]] Rows heads) {
    if constexpr (requires { &Hook::after_attention; }) hook.after_attention(step, in, heads);
  }

  std::tuple<Hooks...> hooks_;
};

template <class... Options>
using HooksAmong =
    boost::mp11::mp_rename<boost::mp11::mp_filter<IsHook, boost::mp11::mp_list<Options...>>, AttentionHooks>;

}  // namespace detail

/// A base for mixers that attend within their sequence, and whose state is a `KvCache`. It has all the members of a
/// mixer but `forward`. The cache stays empty if the shape is not causal, or if the keys are another layer's.
class CachedAttention {
 public:
  using State = KvCache;

  State make_state() const { return KvCache(shape_, device_, context_); }
  bool rewind(State& cache, size_t position) const { return !stores_ || cache.rewind(position); }
  void archive(State& cache, Archive& archive) const {
    if (stores_) archive(cache);
  }
  size_t state_bytes(size_t tokens) const { return stores_ ? KvCache::bytes(shape_, tokens) : 0; }

 protected:
  /// The third argument names the modifier that `attend` will be given, as the cache must live where that can run.
  template <class M = Modifiers<>>
  CachedAttention(const Loader& loader, const AttentionShape& shape, std::type_identity<M> /*modifier*/ = {},
                  bool has_own_keys = true)
      : shape_(shape),
        device_(loader.state_device<op::Attend<M>>()),
        context_(loader.context()),
        stores_(shape.causal && has_own_keys) {
    shape_.quantized = shape.causal && loader.quantized_cache();
    if (!shape.causal) loader.depend_on_later_rows();
    if (stores_) loader.announce_cache(shape_);
  }

  /// The shape that it was made with.
  const AttentionShape& shape() const { return shape_; }

  /// Runs the pass, and shows its weights to an observer that asks for them.
  template <class M = Modifiers<>>
  static void attend(Step& step, AttentionPass pass, const M& modifier = {}) {
    if (!pass.shape.causal) pass.caches = {};
    step.ops().attend(pass, modifier);
    if (step.observer() == nullptr || !step.observer()->attention_weights || pass.caches.empty()) return;
    for (size_t s = 0; s < pass.segments.size(); ++s) {
      const Segment& segment = pass.segments[s];
      const Rows room = step.scratch(pass.shape.heads, pass.caches[s]->size());
      for (size_t i = 0; i < segment.rows; ++i) {
        const Segment token = detail::part_of(segment, i, 1);
        const Rows weights = room.columns(0, token.position + 1);
        if constexpr (Modifier<M>) step.ops().attention_weights(pass, token.first_row, weights, modifier);
        step.observe("attention_weights", weights, {&token, 1});
      }
    }
  }

 private:
  AttentionShape shape_;
  Device device_;
  size_t context_;
  bool stores_;
};

/// The numbers and sizes of heads that the file states, with the usual scale.
AttentionShape load_attention_shape(const Loader& loader);

/// The q, k and v projections, from three tensors or from `attn_qkv`. With `gated`, q is twice as wide. They read
/// rows of the model's width, unless `inputs` gives another.
std::vector<Linear> load_qkv(const Loader& loader, const AttentionShape& shape, bool gated = false,
                             std::optional<size_t> inputs = {});

namespace detail {

/// The latest layer before this one whose cache a layer of this shape can read.
size_t layer_with_keys(const Loader& loader, const AttentionShape& shape);

/// Outside the rotated dimensions, the keys' bias adds the same to all of a query's scores, which the softmax ignores.
/// Some models have grown it so large that it would take most of the F16 cache's precision.
Vector rotated_part(const Loader& loader, Vector key_bias, const Rotation& rotation);

}  // namespace detail

/// Attention with any number of key heads: MHA, GQA or MQA. Biases are used where the file has them.
template <class Position, class... Options>
class Attention : public CachedAttention {
  static constexpr bool shares_keys = (std::same_as<Options, SharedKeys> || ...);

 public:
  static constexpr bool keeps_nothing = shares_keys;

  explicit Attention(const Loader& loader)
      : CachedAttention(loader, load_shape(loader), std::type_identity<Modified>{}, !shares_keys),
        qkv_(load_projections(loader)),
        output_(loader.linear("attn_output", shape().heads * shape().value_size, loader.width())),
        query_norm_(loader, {"attn_q_norm", shape().key_size, shape().heads}),
        key_norm_(loader, {"attn_k_norm", shape().key_size, shape().kv_heads}),
        position_(loader, shape().key_size),
        modifier_(detail::load_modifier(std::type_identity<Modified>{}, loader, shape())),
        hooks_(loader, shape()) {
    loader.require(!gated || shape().key_size == shape().value_size, "attention.value_length", "equal the key length");
    if constexpr (shares_keys) {
      find_shared_keys(loader);
    } else if (std::same_as<HeadNorm, None> && Hooks::empty && !may_copy_keys && ignores_common_score()) {
      if constexpr (FusedPosition<Position>)
        qkv_[1].bias = detail::rotated_part(loader, qkv_[1].bias, position_.fused());
      if constexpr (std::same_as<Position, NoPosition>) qkv_[1].bias = {};
    }
  }

  void forward(Step& step, Input in, Output out, States<State> caches) const {
    const auto rows_for = [&](size_t width) { return step.scratch(in.rows.count, width); };
    const Rows projected = rows_for(qkv_[0].weight.rows);
    AttentionPass pass{shape(), step.segments(), caches, projected, {}, {}, rows_for(output_.weight.columns)};
    if constexpr (shares_keys) {
      pass.caches = step.states(shared_caches_);
      step.ops().project(in, qkv_[0], projected);
    } else {
      pass.k = rows_for(qkv_[1].weight.rows);
      pass.v = rows_for(qkv_.back().weight.rows);
      if (may_copy_keys && qkv_.size() == 2) {
        step.ops().project(in, {{&qkv_[0], projected}, {&qkv_[1], pass.k}});
        step.ops().copy(pass.k, pass.v);
      } else {
        step.ops().project(in, {{&qkv_[0], projected}, {&qkv_[1], pass.k}, {&qkv_[2], pass.v}});
      }
    }

    const size_t size = shape().key_size;
    if constexpr (gated) {
      pass.q = rows_for(projected.width / 2);
      step.ops().copy(projected.split(2 * size).columns(0, size), pass.q.split(size));
    }
    hooks_.before(step, pass);
    norm_and_place(step, pass);
    attend(step, pass, modifier_);
    if constexpr (gated) {
      const Rows gates = projected.split(2 * size).columns(size, size);
      step.ops().activate({Elementwise::sigmoid}, gates);
      step.ops().multiply(pass.out.split(size), gates);
    }
    hooks_.after(step, in, pass.out);
    step.ops().project(pass.out, output_, out);
  }

 private:
  using HeadNorm = typename detail::SlotOf<QkNorm, None, Options...>::type;
  using Modified =
      boost::mp11::mp_rename<boost::mp11::mp_filter<detail::IsModifier, boost::mp11::mp_list<Options...>>, Combined>;
  static constexpr bool gated = (std::same_as<Options, OutputGate> || ...);
  static constexpr bool may_copy_keys = (std::same_as<Options, ValuesFromKeys> || ...);
  using Hooks = detail::HooksAmong<Options...>;
  using KeyNorm = std::conditional_t<shares_keys, None, HeadNorm>;

  static AttentionShape load_shape(const Loader& loader) {
    AttentionShape shape = load_attention_shape(loader);
    boost::mp11::mp_for_each<boost::mp11::mp_list<std::type_identity<Options>...>>(
        [&]<class Option>(std::type_identity<Option>) {
          if constexpr (AttentionOption<Option>) Option::configure(loader, shape);
        });
    return shape;
  }

  std::vector<Linear> load_projections(const Loader& loader) const {
    const bool copies_keys = may_copy_keys && !loader.has("attn_v") && !loader.has("attn_qkv");
    const size_t inputs = loader.width() * ((std::same_as<Options, DoubledInput> || ...) ? 2 : 1);
    if (!shares_keys && !copies_keys) return load_qkv(loader, shape(), gated, inputs);
    const Linear q = loader.linear("attn_q", inputs, shape().heads * shape().key_size * (gated ? 2 : 1));
    if (shares_keys) return {q};
    loader.require(shape().key_size == shape().value_size, "attention.value_length", "equal the key length");
    return {q, loader.linear("attn_k", inputs, shape().kv_heads * shape().key_size)};
  }

  /// Whether adding the same to all of a query's scores changes nothing.
  bool ignores_common_score() const {
    return shape().cap <= 0 && !detail::ChangesScores<Modified> && !detail::HasSink<Modified>;
  }

  void find_shared_keys(const Loader& loader) {
    const size_t source = detail::layer_with_keys(loader, shape());
    shared_caches_ = loader.earlier_state<KvCache>(source);
    // That layer may have left part of its keys' bias out of the cache.
    const auto has_bias = [&](std::string_view name) {
      return loader.global().has(fmt::format("blk.{}.{}.bias", source, name));
    };
    if (ignores_common_score() || !(has_bias("attn_k") || has_bias("attn_qkv"))) return;
    throw Error(ErrorCode::unsupported,
                "the keys of layer {} have a bias, so a layer that caps or modifies scores cannot share them", source);
  }

  /// Leaves to the attention kernel what it can do itself. The norm comes first, so it fuses only if the position does.
  void norm_and_place(Step& step, AttentionPass& pass) const {
    if constexpr (FusedNorm<HeadNorm> && FusedPosition<Position>) {
      pass.query_norm = &query_norm_.norm.fused();
      if constexpr (!shares_keys) pass.key_norm = &key_norm_.norm.fused();
    } else if constexpr (!std::same_as<HeadNorm, None>) {
      query_norm_.norm.forward(step, pass.q, pass.q);
      if constexpr (!shares_keys) key_norm_.norm.forward(step, pass.k, pass.k);
    }
    if constexpr (FusedPosition<Position>) {
      pass.rotation = &position_.fused();
    } else {
      position_.forward(step, pass.q);
      if constexpr (!shares_keys) position_.forward(step, pass.k);
    }
  }

  std::vector<Linear> qkv_;  // With shared keys, it has only q. If the keys are the values, it has no v.
  Linear output_;
  EarlierState<KvCache> shared_caches_{};
  [[no_unique_address]] detail::HeadNormOf<HeadNorm> query_norm_;
  [[no_unique_address]] detail::HeadNormOf<KeyNorm> key_norm_;
  [[no_unique_address]] Position position_;
  [[no_unique_address]] Modified modifier_;
  [[no_unique_address]] Hooks hooks_;
};

template <class Position, class... Options>
inline constexpr bool portable<Attention<Position, Options...>> =
    portable<Position> && portable<typename detail::SlotOf<QkNorm, None, Options...>::type> &&
    detail::HooksAmong<Options...>::all_portable;

}  // namespace tfx

#ifndef TFX_COMPILED
#include "tfx/policy/attention-inl.hpp"
#endif
