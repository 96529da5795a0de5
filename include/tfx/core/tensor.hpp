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
  Tensor named(std::string name) const;

  Format format() const { return format_; }
  const Shape& shape() const { return shape_; }
  size_t columns() const { return shape_.empty() ? 1 : shape_[0]; }
  size_t size() const { return std::accumulate(shape_.begin(), shape_.end(), size_t{1}, std::multiplies{}); }
  /// The product of all dimensions but the first.
  size_t rows() const { return columns() == 0 ? 0 : size() / columns(); }
  size_t row_bytes() const { return row_bytes_; }
  size_t bytes() const { return rows() * row_bytes_; }

  const std::byte* row(size_t i) const { return bytes_.get() + (order_ ? (*order_)[i] : i) * row_bytes_; }

  void decode_row(size_t i, std::span<float> out) const;
  std::vector<float> values() const;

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

  std::string name_;
  Format format_;
  Shape shape_{0};
  size_t row_bytes_ = 0;
  std::shared_ptr<const std::byte> bytes_;
  std::shared_ptr<const std::vector<size_t>> order_;  // null: rows are in stored order
  const RowDecoder* decoder_ = nullptr;               // in place of the bytes, for a `Loader::table`
};

namespace detail {

/// Returns rows [first, first + count) of each `stride` rows, as one tensor for each.
std::vector<Tensor> stripes(const Tensor& tensor, size_t first, size_t count, size_t stride);

}  // namespace detail
}  // namespace tfx

#ifndef TFX_COMPILED
#include "tfx/core/tensor-inl.hpp"
#endif
