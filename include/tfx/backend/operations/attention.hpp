#pragma once

// Attention over cached keys and values, as backends take it. `Ops::attend` makes these from an `AttentionPass`.

#include "tfx/backend/modifier.hpp"
#include "tfx/backend/operations/rowwise.hpp"

namespace tfx {
namespace detail {

/// A segment that has rows, with the tiles of its cache.
struct CachedSegment : PlainSegment {
  uint32_t end = 0;    ///< the positions in the cache
  uint32_t slots = 0;  ///< tile t is in slot t % `slots`
  StateView tiles;

  /// One head's part of a tile.
  TFX_HOST_DEVICE std::byte* tile(const KvLayout& layout, uint32_t index, size_t head) const {
    return reinterpret_cast<std::byte*>(tiles.values.data()) + index % slots * layout.tile_bytes +
           head * layout.head_bytes;
  }

  constexpr Query query(size_t token, size_t head) const {
    return {static_cast<uint32_t>(first_row + token), static_cast<uint32_t>(head),
            static_cast<int32_t>(position + token)};
  }

  /// The position after the last that the query at `query_position` can see.
  constexpr size_t end_for(const AttentionShape& shape, size_t query_position) const {
    return shape.causal ? query_position + 1 : end;
  }

  /// The keys of the tile at `first_key` that the shape lets the query at `query_position` see.
  constexpr uint64_t candidates(const AttentionShape& shape, size_t query_position, size_t first_key) const {
    const auto in_tile = [&](size_t key) {
      return key < first_key ? 0 : key - first_key < tile_keys ? static_cast<int32_t>(key - first_key) : tile_keys;
    };
    return key_bits(in_tile(shape.first_visible(query_position)), in_tile(end_for(shape, query_position)));
  }
};

/// An `AttentionPass` that has been checked, and whose caches have room for its rows.
struct CachedPass {
  AttentionShape shape;
  std::span<CachedSegment> segments;
  std::span<const Coordinates> coordinates;  ///< as in `op::Rotate`
  Rows q, k, v, out;
  Normalization query_norm, key_norm;  ///< of width 0 if absent
  Rotation rotation;                   ///< for heads of size 0 if absent
  size_t rows = 0, most_rows = 0;      ///< in all segments, and in the longest
  bool cacheless = false;              ///< the tiles last only for this pass
  bool on_host = false;                ///< The caches are there, so the CPU attends to them in other steps.
  Workload work;

  constexpr bool stores() const { return k.width > 0; }
  constexpr bool attends() const { return q.width > 0; }

  void operands(Operands& operands) {
    operands.update(q, k);
    operands.read(v, query_norm, key_norm, rotation);
    operands.overwrite(out);
    for (CachedSegment& segment : segments) {
      if (cacheless) {
        operands.temporary(segment.tiles.values);
      } else if (stores()) {
        operands.update(segment.tiles);
      } else {
        operands.read(segment.tiles);
      }
    }
    operands.table(segments);
    operands.table(coordinates);
  }
};

void attend_on_cpu(Cpu& cpu, const CachedPass& pass, const ErasedModifier& modifier);
void attention_weights_on_cpu(const CachedPass& pass, const ErasedModifier& modifier, size_t row, Rows out);

}  // namespace detail

namespace op {

/// The kernel behind `Ops::attend`.
template <class Modifier = Modifiers<>>
struct Attend {
  detail::CachedPass pass;
  Modifier modifier;

  void operands(Operands& operands) {
    pass.operands(operands);
    detail::list_operands(modifier, operands);
  }
  Workload workload() const { return pass.work; }
  void run(Cpu& cpu) const { detail::attend_on_cpu(cpu, pass, detail::ErasedModifier::of(modifier)); }
};

/// Computes one row's softmax again, in plain loops, as only observers ask for it.
template <class Modifier = Modifiers<>>
struct AttentionWeights {
  detail::CachedPass pass;
  Modifier modifier;
  size_t row;
  Rows out;

  void operands(Operands& operands) {
    operands.host_only();
    operands.read(pass.q);
    operands.overwrite(out);
    for (detail::CachedSegment& segment : pass.segments) operands.read(segment.tiles);
    detail::list_operands(modifier, operands);
  }
  void run(Cpu& /*cpu*/) const {
    detail::attention_weights_on_cpu(pass, detail::ErasedModifier::of(modifier), row, out);
  }
};

}  // namespace op
}  // namespace tfx
