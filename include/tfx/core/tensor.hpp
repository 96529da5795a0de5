#pragma once

#include <functional>
#include <memory>
#include <numeric>
#include <vector>

#include "tfx/core/error.hpp"
#include "tfx/core/format.hpp"

namespace tfx {
namespace detail {
struct Origins;
class WeightStore;
}  // namespace detail

/// Sizes in GGUF order: the contiguous dimension first, so a linear layer is {inputs, outputs}.
using Shape = std::vector<size_t>;

/// A read-only view of stored weights, row by row. It keeps its bytes alive, and selecting rows copies none of them.
class Tensor {
 public:
  Tensor() = default;
  Tensor(Format format, Shape shape, std::shared_ptr<const std::byte> bytes);

  /// Makes a tensor that owns `values`, encoded in `format`.
  static Tensor from(std::span<const float> values, Shape shape, Format format = {});

  /// The name that placement rules match. `Loader` sets it, and the tensors made from this one keep it.
  const std::string& name() const { return name_; }
  /// Returns the same view with this name.
  Tensor named(std::string name) const;

  /// How its values are stored.
  Format format() const { return format_; }
  /// The contiguous dimension is first.
  const Shape& shape() const { return shape_; }
  /// The length of a row.
  size_t columns() const { return shape_.empty() ? 1 : shape_[0]; }
  /// The number of values.
  size_t size() const { return std::accumulate(shape_.begin(), shape_.end(), size_t{1}, std::multiplies{}); }
  /// The product of all dimensions but the first.
  size_t rows() const { return columns() == 0 ? 0 : size() / columns(); }
  /// The bytes that a row takes as it is stored.
  size_t row_bytes() const { return row_bytes_; }
  /// The same for all the rows.
  size_t bytes() const { return rows() * row_bytes_; }

  /// The bytes of a row as they are stored. They are not all of it if the tensor is `scaled` or `assembled`.
  const std::byte* row(size_t i) const { return bytes_.get() + (order_ ? (*order_)[i] : i) * row_bytes_; }

  /// Writes one row as floats.
  void decode_row(size_t i, std::span<float> out) const;
  /// Returns all the rows as floats.
  std::vector<float> values() const;

  /// Writes block `block` of row `row`, given the stored bytes of that row.
  using BlockAssembler = std::function<void(const std::byte* stored, size_t row, size_t block, std::byte* out)>;

  /// Returns a tensor in `format`, with rows of `columns`, whose blocks are made as they are read. It is for
  /// checkpoints that keep the parts of a block in several tensors. This one must be as its file has it.
  Tensor assembled(Format format, size_t columns, BlockAssembler assemble) const;
  /// Returns the blocks of a row. They are in `room`, which must hold them, if they had to be assembled.
  const std::byte* blocks(size_t i, std::byte* room) const;

  /// Returns this tensor with each tile of its matrices multiplied by one of `scales`, which are
  /// [matrix][row of tiles][column of tiles]. Tiles at the edges are smaller. Only NVFP4 and F8_E4M3 take scales.
  Tensor scaled(std::vector<float> scales, size_t tile_columns, size_t tile_rows) const;
  /// Returns the tensor that `scaled` was given, or the same view of it.
  Tensor unscaled() const;
  /// The width of those tiles, or 0 if the tensor has no scales.
  size_t scale_columns() const { return extras_ ? extras_->tile_columns : 0; }
  /// The scales of a row, one for each column of tiles.
  std::span<const float> scales(size_t i) const;

  /// Returns the matrix whose row i is row `source(i)` of this tensor.
  Tensor select_rows(size_t count, const std::function<size_t(size_t)>& source) const;
  /// Returns the matrix of rows [first, first + count).
  Tensor slice(size_t first, size_t count) const;
  /// Returns a copy with rows and columns swapped. Quantised values are rounded again, to Q8_0 if its blocks fit and to
  /// F16 if not.
  Tensor transposed() const;

 private:
  friend struct detail::Origins;
  friend class detail::WeightStore;

  using RowDecoder = std::function<void(size_t row, std::span<float> out)>;

  /// What `assembled` and `scaled` add. It goes by a row's place in the file, so all views of the tensor share it.
  struct Extras {
    const std::byte* first_row;
    size_t matrix_rows;
    BlockAssembler assemble{};
    std::vector<float> scales{};
    size_t tile_columns = 0, tile_rows = 0;
  };

  size_t stored_row(size_t i) const { return static_cast<size_t>(row(i) - extras_->first_row) / row_bytes_; }
  /// Makes a matrix of `count` rows like these, from `first` on.
  Tensor view(size_t count, const std::byte* first) const;

  std::string name_;
  Format format_;
  Shape shape_{0};
  size_t row_bytes_ = 0;
  std::shared_ptr<const std::byte> bytes_;
  std::shared_ptr<const std::vector<size_t>> order_;  // null: rows are in stored order
  std::shared_ptr<const Extras> extras_;
  const RowDecoder* decoder_ = nullptr;  // in place of the bytes, for a `Loader::table`
};

namespace detail {

/// Returns rows [first, first + count) of each `stride` rows, as one tensor for each.
std::vector<Tensor> stripes(const Tensor& tensor, size_t first, size_t count, size_t stride);

}  // namespace detail
}  // namespace tfx

#ifndef TFX_COMPILED
#include "tfx/core/tensor-inl.hpp"
#endif
