#pragma once

// The built-in modifiers of attention. Each does nothing as long as it is default-constructed, so that one GPU kernel
// serves every set of them.

#include <boost/mp11/algorithm.hpp>

#include "tfx/backend/modifier.hpp"
#include "tfx/policy/loader.hpp"

namespace tfx {

/// A learned score for each head, `attn_sinks`, that takes a share of the softmax and adds no value.
class Sinks {
 public:
  Sinks() = default;
  Sinks(const Loader& loader, const AttentionShape& shape) : sinks_(loader.vector("attn_sinks", {shape.heads})) {}

  void operands(Operands& operands) { operands.read(sinks_); }
  TFX_HOST_DEVICE float sink(Query query) const { return sinks_.empty() ? -HUGE_VALF : sinks_[query.head]; }

 private:
  Vector sinks_;
};

/// ALiBi: a score falls in proportion to its key's distance. The heads' slopes are the paper's geometric series, which
/// ends at 2 to the power of minus `attention.max_alibi_bias`, or 2⁻⁸.
class Alibi {
 public:
  Alibi() = default;
  Alibi(const Loader& loader, const AttentionShape& shape) {
    const float most = loader.positive("attention.max_alibi_bias", 8);
    const size_t whole = std::bit_floor(shape.heads);  // The heads beyond these get the slopes in between.
    std::vector<float> slopes(shape.heads);
    for (size_t head = 0; head < shape.heads; ++head) {
      const float steps = head < whole ? static_cast<float>(head + 1) : static_cast<float>(head - whole) + 0.5F;
      slopes[head] = std::exp2(-most * steps / static_cast<float>(whole));
    }
    slopes_ = loader.keep(std::move(slopes));
  }

  void operands(Operands& operands) { operands.read(slopes_); }
  TFX_HOST_DEVICE float score(float score, Query query, int32_t key) const {
    const float slope = slopes_.empty() ? 0 : slopes_[query.head];
    return score - slope * fabsf(static_cast<float>(query.position - key));
  }

 private:
  Vector slopes_;
};

/// A query sees only the keys of its own chunk of `attention.chunk_size` positions. The cache keeps no more than that.
class Chunks {
 public:
  static void configure(const Loader& loader, AttentionShape& shape) {
    const size_t size = loader.size("attention.chunk_size");
    shape.window = shape.window == 0 ? size : std::min(shape.window, size);
  }

  Chunks() = default;
  explicit Chunks(int32_t size) : size_(size) {}
  Chunks(const Loader& loader, const AttentionShape& /*shape*/)
      : Chunks(static_cast<int32_t>(loader.size("attention.chunk_size"))) {}

  static void operands(Operands& /*operands*/) {}
  TFX_HOST_DEVICE uint64_t sees_tile(Query query, int32_t first_key) const {
    if (size_ == 0) return ~uint64_t{0};
    const int64_t first = query.position - query.position % size_ - first_key;
    const auto in_tile = [](int64_t key) {
      return key < 0 ? 0 : key < tile_keys ? static_cast<int32_t>(key) : +tile_keys;
    };
    return detail::key_bits(in_tile(first), in_tile(first + size_));
  }

 private:
  int32_t size_ = 0;
};

/// Each row sees only the keys that were chosen for it in this step. A mixer of your own hands it to `Ops::attend`.
struct SelectedKeys {
  /// [row of the step][tile]. Bit i of a word stands for key i of its tile. Later tiles are not seen.
  std::span<const uint64_t> words;
  size_t tiles = 0;

  void operands(Operands& operands) { operands.read(words); }
  TFX_HOST_DEVICE uint64_t sees_tile(Query query, int32_t first_key) const {
    if (words.empty()) return ~uint64_t{0};
    const auto tile = static_cast<size_t>(first_key / tile_keys);
    return tile < tiles && query.row < words.size() / tiles ? words[query.row * tiles + tile] : 0;
  }
};

namespace detail {

using BuiltinModifiers = Modifiers<Sinks, Alibi, Chunks, SelectedKeys>;

template <class... Parts>
struct CombinedOf : std::type_identity<Modifiers<Parts...>> {};
template <class Only>
struct CombinedOf<Only> : std::type_identity<Only> {};

/// Built-in modifiers commute, so a list of only those is put in one order, which has a GPU form.
template <class... Parts>
struct OrderedModifiers {
  template <class M>
  using IsPart = boost::mp11::mp_contains<Modifiers<Parts...>, M>;
  using Builtin = boost::mp11::mp_filter<IsPart, BuiltinModifiers>;
  using List =
      std::conditional_t<boost::mp11::mp_size<Builtin>::value == sizeof...(Parts), Builtin, Modifiers<Parts...>>;
  using type = typename boost::mp11::mp_rename<List, CombinedOf>::type;
};

}  // namespace detail

/// The one modifier that `Attention` makes of these options.
template <class... Parts>
using Combined = typename detail::OrderedModifiers<Parts...>::type;

}  // namespace tfx
