#pragma once

#include "tfx/backend/cpu/kernels.hpp"
#include "tfx/core/arena.hpp"
#include "tfx/core/numa.hpp"

namespace tfx::detail {

/// The bytes of the panels of one strip.
size_t strip_bytes(size_t lanes, Format format, size_t columns);

/// The bytes from one strip to the next. If a matrix has scales, they follow each strip's panels, as [tile][row].
inline size_t strip_bytes(size_t lanes, const Matrix& matrix) {
  const size_t tiles = matrix.scale_columns == 0 ? 0 : ceil_div(matrix.columns, matrix.scale_columns);
  return strip_bytes(lanes, matrix.format, matrix.columns) + tiles * strip_panels * lanes * sizeof(float);
}

/// Writes strip `strip` of `source` to `out` in `format`, converting if that is not the source's own.
void pack_strip(size_t lanes, const Tensor& source, Format format, size_t strip, std::byte* out, Arena& scratch);

/// The values of one row of a single matrix in the host's panels, without scales. They equal those that its format
/// decodes to.
void decode_packed_row(const Matrix& matrix, size_t row, std::span<float> values);

/// Writes matrix `part` of the host's share of a stack to `out`, in panels of another number of rows.
void repack(const Matrix& matrix, size_t part, size_t lanes, std::span<std::byte> out, Arena& scratch);

inline size_t strip_count(size_t lanes, size_t rows) { return ceil_div(rows, strip_panels * lanes); }

/// The bytes that one matrix of a stack takes in panels.
inline size_t packed_bytes(size_t lanes, const Matrix& matrix) {
  return strip_count(lanes, matrix.rows) * strip_bytes(lanes, matrix);
}

/// The strips [first, end) of each matrix of a stack, which one NUMA node holds. Without nodes, there is one slice.
struct Slice {
  size_t first, end;

  /// The place of a strip of matrix `part` among all the strips of `side`.
  size_t place_of(const Panels& side, size_t part, size_t strip) const {
    return first * side.count + (part - side.first) * (end - first) + (strip - first);
  }
};

inline size_t slice_count(const Panels& side) { return side.nodes == nullptr ? 1 : side.nodes->size(); }

/// Returns a node's slice of matrices that have `strips` strips. It may be empty.
inline Slice slice_of(const Panels& side, size_t strips, size_t node) {
  if (node >= slice_count(side)) return {strips, strips};
  if (side.nodes == nullptr) return {0, strips};
  return {side.nodes->start(node, strips), side.nodes->start(node + 1, strips)};
}

}  // namespace tfx::detail

#ifndef TFX_COMPILED
#include "tfx/backend/cpu/pack-inl.hpp"
#endif
