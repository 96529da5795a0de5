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
  Tensor(Format format, Shape shape, std::shared_ptr<const std::byte> bytes)
      : format_(format), shape_(std::move(shape)), row_bytes_(format.row_bytes(columns())), bytes_(std::move(bytes)) {}

  /// A tensor that owns `values`, encoded in `format`.
  static Tensor from(std::span<const float> values, Shape shape, Format format = {}) {
    const auto owner = std::make_shared<std::vector<std::byte>>(format.row_bytes(values.size()));
    Tensor tensor(format, std::move(shape), {owner, owner->data()});
    if (tensor.size() != values.size() || tensor.columns() % format.block_size() != 0) {
      throw Error(ErrorCode::invalid_argument, "{} values do not make {} {} rows of {}", values.size(), tensor.rows(),
                  format.name(), tensor.columns());
    }
    format.encode(values, owner->data());
    return tensor;
  }

  /// What placement rules match. `Loader` sets it, and the tensors made from this one keep it.
  const std::string& name() const { return name_; }
  Tensor named(std::string name) const {
    Tensor result = *this;
    result.name_ = std::move(name);
    return result;
  }

  Format format() const { return format_; }
  const Shape& shape() const { return shape_; }
  size_t columns() const { return shape_.empty() ? 1 : shape_[0]; }
  size_t size() const { return std::accumulate(shape_.begin(), shape_.end(), size_t{1}, std::multiplies{}); }
  /// All dimensions but the first, flattened.
  size_t rows() const { return columns() == 0 ? 0 : size() / columns(); }
  size_t row_bytes() const { return row_bytes_; }
  size_t bytes() const { return rows() * row_bytes_; }

  const std::byte* row(size_t i) const { return bytes_.get() + (order_ ? (*order_)[i] : i) * row_bytes_; }

  void decode_row(size_t i, std::span<float> out) const {
    decoder_ != nullptr ? (*decoder_)(i, out) : format_.decode(row(i), out);
  }

  std::vector<float> values() const {
    std::vector<float> result(size());
    for (size_t i = 0, n = rows(); i < n; ++i) decode_row(i, {&result[i * columns()], columns()});
    return result;
  }

  /// The matrix whose row i is row `source(i)` of this tensor.
  Tensor select_rows(size_t count, const std::function<size_t(size_t)>& source) const {
    auto order = std::make_shared<std::vector<size_t>>(count);
    for (size_t i = 0, available = rows(); i < count; ++i) {
      const size_t chosen = source(i);
      if (chosen >= available) {
        throw Error(ErrorCode::bad_model, "a tensor of {} rows has no row {}", available, chosen);
      }
      (*order)[i] = order_ ? (*order_)[chosen] : chosen;
    }
    Tensor result(format_, {columns(), count}, bytes_);
    result.order_ = std::move(order);
    result.name_ = name_;
    return result;
  }

  /// The matrix of rows [first, first + count).
  Tensor slice(size_t first, size_t count) const {
    if (order_ || first + count > rows()) return select_rows(count, [&](size_t i) { return first + i; });
    return Tensor(format_, {columns(), count}, {bytes_, row(first)}).named(name_);
  }

  /// A copy with rows and columns swapped. Quantised values are rounded again, to Q8_0 if its blocks fit and to F16 if
  /// not.
  Tensor transposed() const {
    const std::vector<float> stored = values();
    const size_t height = rows(), width = columns();
    std::vector<float> flipped(stored.size());
    for (size_t r = 0; r < height; ++r) {
      for (size_t c = 0; c < width; ++c) flipped[c * height + r] = stored[r * width + c];
    }
    return from(flipped, {height, width},
                format_.is_quantized() ? Format::named(height % 32 == 0 ? "Q8_0" : "F16") : format_)
        .named(name_);
  }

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

/// Rows [first, first + count) of each `stride` rows.
inline std::vector<Tensor> stripes(const Tensor& tensor, size_t first, size_t count, size_t stride) {
  std::vector<Tensor> parts;
  for (size_t row = first; row < tensor.rows(); row += stride) parts.push_back(tensor.slice(row, count));
  return parts;
}

}  // namespace detail
}  // namespace tfx
