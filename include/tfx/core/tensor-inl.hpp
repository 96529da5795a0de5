#pragma once

#include "tfx/core/tensor.hpp"

namespace tfx {

TFX_INLINE Tensor::Tensor(Format format, Shape shape, std::shared_ptr<const std::byte> bytes)
    : format_(format), shape_(std::move(shape)), row_bytes_(format.row_bytes(columns())), bytes_(std::move(bytes)) {}

TFX_INLINE Tensor Tensor::from(std::span<const float> values, Shape shape, Format format) {
  const auto owner = std::make_shared<std::vector<std::byte>>(format.row_bytes(values.size()));
  Tensor tensor(format, std::move(shape), {owner, owner->data()});
  if (tensor.size() != values.size() || tensor.columns() % format.block_size() != 0) {
    throw Error(ErrorCode::invalid_argument, "{} values do not make {} {} rows of {}", values.size(), tensor.rows(),
                format.name(), tensor.columns());
  }
  format.encode(values, owner->data());
  return tensor;
}

TFX_INLINE Tensor Tensor::named(std::string name) const {
  Tensor result = *this;
  result.name_ = std::move(name);
  return result;
}

TFX_INLINE void Tensor::decode_row(size_t i, std::span<float> out) const {
  decoder_ != nullptr ? (*decoder_)(i, out) : format_.decode(row(i), out);
}

TFX_INLINE std::vector<float> Tensor::values() const {
  std::vector<float> result(size());
  for (size_t i = 0, n = rows(); i < n; ++i) decode_row(i, {&result[i * columns()], columns()});
  return result;
}

TFX_INLINE Tensor Tensor::select_rows(size_t count, const std::function<size_t(size_t)>& source) const {
  auto order = std::make_shared<std::vector<size_t>>(count);
  for (size_t i = 0, available = rows(); i < count; ++i) {
    const size_t chosen = source(i);
    if (chosen >= available) throw Error(ErrorCode::bad_model, "a tensor of {} rows has no row {}", available, chosen);
    (*order)[i] = order_ ? (*order_)[chosen] : chosen;
  }
  Tensor result(format_, {columns(), count}, bytes_);
  result.order_ = std::move(order);
  result.name_ = name_;
  return result;
}

TFX_INLINE Tensor Tensor::slice(size_t first, size_t count) const {
  if (order_ || first + count > rows()) return select_rows(count, [&](size_t i) { return first + i; });
  return Tensor(format_, {columns(), count}, {bytes_, row(first)}).named(name_);
}

TFX_INLINE Tensor Tensor::transposed() const {
  const std::vector<float> stored = values();
  const size_t height = rows(), width = columns();
  std::vector<float> flipped(stored.size());
  for (size_t r = 0; r < height; ++r) {
    for (size_t c = 0; c < width; ++c) flipped[c * height + r] = stored[r * width + c];
  }
  Format format = format_.holds_weights() ? format_ : Format{};
  if (format.is_quantized()) format = Format::named(height % 32 == 0 ? "Q8_0" : "F16");
  return from(flipped, {height, width}, format).named(name_);
}

TFX_INLINE std::vector<Tensor> detail::stripes(const Tensor& tensor, size_t first, size_t count, size_t stride) {
  std::vector<Tensor> parts;
  for (size_t row = first; row < tensor.rows(); row += stride) parts.push_back(tensor.slice(row, count));
  return parts;
}

}  // namespace tfx
