#pragma once

// What a modifier of attention is, how several combine, and the loops that each is compiled into.

#include <cmath>

#include "tfx/backend/kernel.hpp"
#include "tfx/backend/kv_cache.hpp"

namespace tfx {

/// One head of one row, as a modifier sees it.
struct Query {
  uint32_t row;  ///< in the step
  uint32_t head;
  int32_t position;  ///< in its sequence
};

/// Attention handles keys in tiles of this many positions, which start at its multiples.
inline constexpr int32_t tile_keys = detail::KvLayout::tile;

namespace detail {

template <class M>
concept ChangesScores = requires(const M& modifier, float score, Query query, int32_t key) {
  { modifier.score(score, query, key) } -> std::same_as<float>;
};
template <class M>
concept MasksKeys = requires(const M& modifier, Query query, int32_t key) {
  { modifier.sees(query, key) } -> std::same_as<bool>;
};
template <class M>
concept MasksTiles = requires(const M& modifier, Query query, int32_t first_key) {
  { modifier.sees_tile(query, first_key) } -> std::same_as<uint64_t>;
};
template <class M>
concept HasSink = requires(const M& modifier, Query query) {
  { modifier.sink(query) } -> std::same_as<float>;
};

// A name is ambiguous in `BesideNames<M>` just when `M` has it too, whatever its signature or its access. So a member
// that is wrong gets an error, and is not passed over.
struct ModifierNames {
  int score, sees, sees_tile, sink;
};
template <class M>
struct BesideNames : ModifierNames {};
template <class M>
  requires(std::is_class_v<M> && !std::is_final_v<M>)
struct BesideNames<M> : M, ModifierNames {};  // NOLINT(misc-multiple-inheritance)

template <class M>
concept NamesScore = ChangesScores<M> || !requires { &BesideNames<M>::score; };
template <class M>
concept NamesSees = MasksKeys<M> || !requires { &BesideNames<M>::sees; };
template <class M>
concept NamesSeesTile = MasksTiles<M> || !requires { &BesideNames<M>::sees_tile; };
template <class M>
concept NamesSink = HasSink<M> || !requires { &BesideNames<M>::sink; };

template <class M>
concept MeantAsModifier = NamesScore<M> || NamesSees<M> || NamesSeesTile<M> || NamesSink<M>;

TFX_FAULT(NotAModifier, "a modifier needs at least one of the members `score`, `sees`, `sees_tile` and `sink`");
TFX_FAULT(BadScore, "a modifier's score must be a public `float score(float, tfx::Query, int32_t key) const`");
TFX_FAULT(BadSees, "a modifier's mask must be a public `bool sees(tfx::Query, int32_t key) const`");
TFX_FAULT(BadSeesTile, "a modifier's mask must be a public `uint64_t sees_tile(tfx::Query, int32_t first_key) const`");
TFX_FAULT(BadSink, "a modifier's sink must be a public `float sink(tfx::Query) const`");
TFX_FAULT(ModifierNotPlain, "a modifier must be trivially copyable: hold a tfx::Vector, not a container");
TFX_FAULT(ModifierWithoutOperands,
          "a modifier with members needs `void operands(tfx::Operands&)`, which lists the memory that it reads");

template <class M>
struct CheckModifier
    : All<Need<MeantAsModifier<M>, NotAModifier, M>, Need<ChangesScores<M> || !NamesScore<M>, BadScore, M>,
          Need<MasksKeys<M> || !NamesSees<M>, BadSees, M>, Need<MasksTiles<M> || !NamesSeesTile<M>, BadSeesTile, M>,
          Need<HasSink<M> || !NamesSink<M>, BadSink, M>, Need<std::is_trivially_copyable_v<M>, ModifierNotPlain, M>,
          Need<ListsOperands<M> || std::is_empty_v<M>, ModifierWithoutOperands, M>> {};

template <class M>
concept Masks = MasksKeys<M> || MasksTiles<M>;

/// The bits [first, last) of a tile.
constexpr uint64_t key_bits(int32_t first, int32_t last) {
  return first >= last ? 0 : ~uint64_t{0} >> (tile_keys - (last - first)) << first;
}

/// Those of the `candidates` that `query` sees. Bit i stands for the key at `first_key` + i.
template <class M>
TFX_HOST_DEVICE uint64_t visible_keys([[maybe_unused]] const M& modifier, [[maybe_unused]] Query query,
                                      [[maybe_unused]] int32_t first_key, uint64_t candidates) {
  if constexpr (MasksTiles<M>) {
    return candidates != 0 ? candidates & modifier.sees_tile(query, first_key) : 0;
  } else if constexpr (MasksKeys<M>) {
    uint64_t visible = 0;
    for (int32_t i = 0; i < tile_keys; ++i) {
      if ((candidates >> i & 1) != 0) visible |= uint64_t{modifier.sees(query, first_key + i)} << i;
    }
    return visible;
  } else {
    return candidates;
  }
}

template <class M>
TFX_HOST_DEVICE float modified_score([[maybe_unused]] const M& modifier, float score, [[maybe_unused]] Query query,
                                     [[maybe_unused]] int32_t key) {
  if constexpr (ChangesScores<M>) {
    return modifier.score(score, query, key);
  } else {
    return score;
  }
}

template <class M>
TFX_HOST_DEVICE float sink_of([[maybe_unused]] const M& modifier, [[maybe_unused]] Query query) {
  if constexpr (HasSink<M>) {
    return modifier.sink(query);
  } else {
    return -HUGE_VALF;
  }
}

template <class M>
void list_operands([[maybe_unused]] M& modifier, [[maybe_unused]] Operands& operands) {
  if constexpr (ListsOperands<M>) modifier.operands(operands);
}

}  // namespace detail

/// A change to attention, which is compiled into its loop over the tiles of the cache. It is a plain type with any of
/// these members, each marked `TFX_HOST_DEVICE`. Keys are named by their positions.
/// - `float score(float score, Query, int32_t key) const` gives a new score, after the scale and the cap.
/// - `bool sees(Query, int32_t key) const` masks keys. A tile of which no query sees anything is not read.
/// - `uint64_t sees_tile(Query, int32_t first_key) const` is a faster form of `sees`, with a bit for each key of a
/// tile.
/// - `float sink(Query) const` gives a score that joins the softmax, but has no value.
///
/// `score` and `sees` are asked only about keys that the shape lets the query see. A query that sees none gets zeros.
/// A modifier with data members also has `void operands(Operands&)`, as a kernel does.
template <class M>
concept Modifier = std::is_void_v<typename detail::CheckModifier<M>::type>;

/// Several modifiers as one. Scores pass through them in order, and a key must be seen by all.
template <class... Parts>
struct Modifiers;

template <>
struct Modifiers<> {};

template <class First, class... Rest>
struct Modifiers<First, Rest...> {
  static_assert(!detail::HasSink<First> || !(detail::HasSink<Rest> || ...), "only one modifier may have a sink");

  Modifiers() = default;
  explicit Modifiers(const First& head, const Rest&... tail) : first(head), rest(tail...) {}

  TFX_HOST_DEVICE float score(float score, Query query, int32_t key) const
    requires(detail::ChangesScores<First> || (detail::ChangesScores<Rest> || ...))
  {
    return detail::modified_score(rest, detail::modified_score(first, score, query, key), query, key);
  }
  TFX_HOST_DEVICE float sink(Query query) const
    requires(detail::HasSink<First> || (detail::HasSink<Rest> || ...))
  {
    return detail::HasSink<First> ? detail::sink_of(first, query) : detail::sink_of(rest, query);
  }
  void operands(Operands& operands) {
    detail::list_operands(first, operands);
    detail::list_operands(rest, operands);
  }

  First first;
  Modifiers<Rest...> rest;
};

namespace detail {

template <class... Parts>
struct CheckModifier<Modifiers<Parts...>> : All<CheckModifier<Parts>...> {};

/// Whether a modifier, or any part of one, masks keys.
template <class M>
inline constexpr bool has_mask = Masks<M>;
template <class... Parts>
inline constexpr bool has_mask<Modifiers<Parts...>> = (has_mask<Parts> || ...);

template <class First, class... Rest>
TFX_HOST_DEVICE uint64_t visible_keys(const Modifiers<First, Rest...>& parts, Query query, int32_t first_key,
                                      uint64_t candidates) {
  return visible_keys(parts.rest, query, first_key, visible_keys(parts.first, query, first_key, candidates));
}

/// A modifier as the CPU's loop calls it: once for each query and tile, so that the products around it are compiled
/// only once. A function is null if the modifier lacks that part.
struct ErasedModifier {
  template <class M>
  static ErasedModifier of(const M& modifier) {
    return {&modifier, has_mask<M> ? mask_tile<M> : nullptr, ChangesScores<M> ? score_tile<M> : nullptr,
            HasSink<M> ? sink_score<M> : nullptr};
  }

  const void* object;
  uint64_t (*mask)(const void* object, Query query, int32_t first_key, uint64_t candidates);
  void (*score)(const void* object, Query query, int32_t first_key, uint64_t visible, float* scores);
  float (*sink)(const void* object, Query query);

 private:
  template <class M>
  static uint64_t mask_tile(const void* object, Query query, int32_t first_key, uint64_t candidates) {
    return visible_keys(*static_cast<const M*>(object), query, first_key, candidates);
  }

  template <class M>
  static void score_tile(const void* object, Query query, int32_t first_key, uint64_t visible,
                         float* __restrict scores) {
    const M modifier = *static_cast<const M*>(object);
    if (visible == key_bits(0, tile_keys)) {  // Compilers vectorise this loop, which is the usual one.
      for (int32_t i = 0; i < tile_keys; ++i) scores[i] = modified_score(modifier, scores[i], query, first_key + i);
      return;
    }
    for (; visible != 0; visible &= visible - 1) {
      const int32_t i = std::countr_zero(visible);
      scores[i] = modified_score(modifier, scores[i], query, first_key + i);
    }
  }

  template <class M>
  static float sink_score(const void* object, Query query) {
    return sink_of(*static_cast<const M*>(object), query);
  }
};

}  // namespace detail
}  // namespace tfx
