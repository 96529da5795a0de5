#pragma once

#include "tfx/backend/cpu/attention-inl.hpp"
#include "tfx/backend/cpu/rowwise-inl.hpp"
#include "tfx/backend/ops.hpp"

namespace tfx {
namespace detail {

inline PlainSegment plain(const Segment& segment) {
  require(segment.position + segment.rows <= INT32_MAX && segment.first_row <= INT32_MAX, "a segment",
          "its positions exceed 31 bits");
  return {static_cast<uint32_t>(segment.first_row), static_cast<uint32_t>(segment.rows),
          static_cast<uint32_t>(segment.position), segment.is_long};
}

/// The coordinates of each of `rows` rows, or none if their positions serve as well.
inline std::span<const Coordinates> gather_coordinates(const Rotation& rotation, std::span<const Segment> segments,
                                                       size_t rows, Arena& arena) {
  const auto has_none = [](const Segment& segment) { return segment.coordinates.empty(); };
  if (!rotation.has_axes() || std::ranges::all_of(segments, has_none)) return {};
  const auto all = arena.take<Coordinates>(rows);
  std::ranges::fill(all, Coordinates{});
  for (const Segment& segment : segments) {
    require(has_none(segment) || segment.coordinates.size() == segment.rows, "rotate",
            "a segment's coordinates are for other rows");
    for (size_t i = 0; i < segment.rows; ++i)
      all[segment.first_row + i].fill(static_cast<int32_t>(segment.position + i));
    std::ranges::copy(segment.coordinates, all.subspan(segment.first_row).begin());
  }
  return all;
}

/// Returns the number of rows.
inline size_t require_pass(const AttentionPass& pass) {
  const AttentionShape& shape = pass.shape;
  require(shape.kv_heads > 0 && shape.heads % shape.kv_heads == 0, "attend", "the heads do not share key heads evenly");
  require(!shape.latent || shape.value_size <= shape.key_size, "attend", "a latent value is longer than its key");
  size_t rows = 0;
  for (const Segment& segment : pass.segments) {
    require(segment.first_row == rows, "attend", "the segments do not follow one another");
    rows += segment.rows;
  }
  const bool stores = pass.k.width > 0, attends = pass.q.width > 0;
  require(stores || attends, "attend", "there are neither queries nor keys");
  require(pass.caches.size() == pass.segments.size() || (pass.caches.empty() && stores && attends), "attend",
          "each segment needs one cache");
  if (attends) {
    require_shape("attend", pass.q, rows, shape.heads * shape.key_size);
    require_shape("attend", pass.out, rows, shape.heads * shape.value_size);
    if (pass.query_norm != nullptr) require_norm(*pass.query_norm, pass.q.width);
  }
  if (stores) {
    require_shape("attend", pass.k, rows, shape.kv_heads * shape.key_size);
    if (!shape.latent) require_shape("attend", pass.v, rows, shape.kv_heads * shape.value_size);
    if (pass.key_norm != nullptr) require_norm(*pass.key_norm, pass.k.width);
  }
  if (pass.rotation != nullptr) {
    require(pass.rotation->head_size == shape.key_size, "attend", "the rotation is for other heads");
    require_rotation(*pass.rotation, shape.key_size);
  }
  return rows;
}

inline CachedSegment with_cache(const AttentionShape& shape, const Segment& segment, KvCache& cache, bool extend) {
  require(KvTiles::layout(cache) == KvLayout(shape), "attend", "a cache was made for another shape");
  if (extend) KvTiles::extend(cache, segment.position, segment.rows);
  const size_t first = shape.first_visible(segment.position);
  const size_t last_needed =
      shape.causal ? segment.position + segment.rows - 1 : shape.first_visible(segment.position + segment.rows - 1);
  require(last_needed < cache.size() && KvTiles::holds(cache, first), "attend",
          "a cache lacks positions that the rows must see");
  return {plain(segment), static_cast<uint32_t>(cache.size()), static_cast<uint32_t>(KvTiles::slots(cache)),
          KvTiles::memory(cache)};
}

inline CachedSegment with_temporary_tiles(const AttentionShape& shape, const Segment& segment, Arena& arena) {
  require(segment.position == 0, "attend", "without caches, each segment must be a whole sequence");
  const size_t tiles = ceil_div(segment.rows, KvLayout::tile);
  return {plain(segment), static_cast<uint32_t>(segment.rows), static_cast<uint32_t>(tiles),
          arena.take<float>(tiles * KvLayout(shape).tile_bytes / sizeof(float))};
}

/// It counts what the shape lets the middle row see, whatever a modifier then masks.
inline Workload attention_workload(const AttentionShape& shape, const CachedSegment& segment) {
  const size_t middle = segment.position + segment.rows / 2, last = segment.position + segment.rows - 1;
  const size_t read = segment.end_for(shape, last) - shape.first_visible(segment.position);
  const size_t seen = segment.end_for(shape, middle) - shape.first_visible(middle);
  return {read * KvLayout(shape).tile_bytes / KvLayout::tile,
          segment.rows * seen * shape.heads * (shape.key_size + shape.value_size)};
}

}  // namespace detail

TFX_INLINE void Ops::look_up(const Tensor& table, std::span<const Token> indices, Rows out) {
  run(op::LookUp{&table, indices, out});
}
TFX_INLINE void Ops::copy(Rows in, Output out, float scale) { run(op::Copy{in, out, scale}); }
TFX_INLINE void Ops::multiply(Rows x, Rows factors) { run(op::Multiply{x, factors}); }
TFX_INLINE void Ops::activate(const Elementwise& function, Rows x) { run(op::Activate{function, x}); }
TFX_INLINE void Ops::gate(const Elementwise& activation, Rows gates, Rows ups) {
  run(op::Gate{activation, gates, ups});
}
TFX_INLINE void Ops::normalize(const Normalization& norm, Rows in, Rows out) { run(op::Normalize{norm, in, out}); }
TFX_INLINE void Ops::route(const RoutingRule& rule, Rows logits, Routing out) { run(op::Route{rule, logits, out}); }
TFX_INLINE void Ops::attend(const AttentionPass& pass) { attend(pass, Modifiers<>{}); }

TFX_INLINE void Ops::rotate(const Rotation& rotation, std::span<const Segment> segments, Rows x) {
  tables_.clear();
  const auto plain = tables_.take<detail::PlainSegment>(segments.size());
  for (size_t s = 0; s < segments.size(); ++s) {
    detail::require(segments[s].first_row + segments[s].rows <= x.count, "rotate", "a segment lies outside the rows");
    plain[s] = detail::plain(segments[s]);
  }
  run(op::Rotate{rotation, plain, detail::gather_coordinates(rotation, segments, x.count, tables_), x});
}

TFX_INLINE detail::CachedPass Ops::prepare(const AttentionPass& pass, bool extend) {
  detail::CachedPass result{};
  result.rows = detail::require_pass(pass);
  result.shape = pass.shape;
  result.cacheless = pass.caches.empty();
  if (pass.q.width > 0) result.q = pass.q, result.out = pass.out;
  if (pass.k.width > 0) result.k = pass.k, result.v = pass.shape.latent ? Rows{} : pass.v;
  if (pass.query_norm != nullptr) result.query_norm = *pass.query_norm;
  if (pass.key_norm != nullptr) result.key_norm = *pass.key_norm;
  if (pass.rotation != nullptr) result.rotation = *pass.rotation;

  tables_.clear();
  result.coordinates = detail::gather_coordinates(result.rotation, pass.segments, result.rows, tables_);
  const auto segments = tables_.take<detail::CachedSegment>(pass.segments.size());
  size_t count = 0;
  for (size_t s = 0; s < pass.segments.size(); ++s) {
    const Segment& segment = pass.segments[s];
    if (segment.rows == 0) continue;
    segments[count] = result.cacheless
                          ? detail::with_temporary_tiles(pass.shape, segment, tables_)
                          : detail::with_cache(pass.shape, segment, *pass.caches[s], extend && result.stores());
    if (result.attends()) result.work += detail::attention_workload(pass.shape, segments[count]);
    result.on_host = !result.cacheless && segments[count].tiles.device == nullptr;
    result.most_rows = std::max(result.most_rows, segment.rows);
    ++count;
  }
  result.segments = segments.first(count);
  return result;
}

}  // namespace tfx
