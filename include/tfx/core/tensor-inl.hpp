#pragma once

#include <array>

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
  if (decoder_ != nullptr) return (*decoder_)(i, out);
  if (extras_ && extras_->assemble) {
    std::array<std::byte, 1024> block{};  // as much as 256 floats, which no block exceeds
    for (size_t b = 0, size = format_.block_size(); b < out.size() / size; ++b) {
      extras_->assemble(row(i), stored_row(i), b, block.data());
      format_.decode(block.data(), out.subspan(b * size, size));
    }
  } else {
    format_.decode(row(i), out);
  }
  for (size_t first = 0; const float scale : scales(i)) {
    for (const size_t end = std::min(first + scale_columns(), out.size()); first < end; ++first) out[first] *= scale;
  }
}

TFX_INLINE Tensor Tensor::assembled(Format format, size_t columns, BlockAssembler assemble) const {
  if (order_ || extras_ || shape_.size() < 2 || size() == 0) {
    throw Error(ErrorCode::invalid_argument, "only matrices as their file has them can be assembled");
  }
  if (columns == 0 || columns % format.block_size() != 0) {
    throw Error(ErrorCode::unsupported, "rows of {} are not whole {} blocks of {}", columns, format.name(),
                format.block_size());
  }
  Tensor result = *this;
  result.format_ = format;
  result.shape_[0] = columns;
  result.extras_ = std::make_shared<Extras>(Extras{row(0), shape_[1], std::move(assemble)});
  return result;
}

TFX_INLINE const std::byte* Tensor::blocks(size_t i, std::byte* room) const {
  if (!extras_ || !extras_->assemble) return row(i);
  const size_t block_bytes = format_.row_bytes(format_.block_size()), place = stored_row(i);
  for (size_t b = 0, count = columns() / format_.block_size(); b < count; ++b) {
    extras_->assemble(row(i), place, b, room + b * block_bytes);
  }
  return room;
}

TFX_INLINE Tensor Tensor::scaled(std::vector<float> scales, size_t tile_columns, size_t tile_rows) const {
  if (format_.name() != "NVFP4" && format_.name() != "F8_E4M3") {
    throw Error(ErrorCode::unsupported, "a tensor in {} cannot have scales", format_.name());
  }
  if (order_ || scale_columns() != 0 || shape_.size() < 2 || size() == 0) {
    throw Error(ErrorCode::invalid_argument, "only matrices as their file has them can be scaled");
  }
  Extras extras = extras_ ? *extras_ : Extras{row(0), shape_[1]};
  extras.tile_columns = std::min(tile_columns, columns());
  extras.tile_rows = std::min(tile_rows, shape_[1]);
  if (tile_rows == 0 || tile_columns == 0 || extras.tile_columns % format_.block_size() != 0) {
    throw Error(ErrorCode::invalid_argument, "{} cannot have tiles of {} x {}", format_.name(), tile_rows,
                tile_columns);
  }
  const size_t tiles = rows() / shape_[1] * detail::ceil_div(shape_[1], extras.tile_rows) *
                       detail::ceil_div(columns(), extras.tile_columns);
  if (scales.size() != tiles || extras.first_row != row(0) || extras.matrix_rows != shape_[1]) {
    throw Error(ErrorCode::bad_model, "there are {} scales for its {} tiles", scales.size(), tiles);
  }
  extras.scales = std::move(scales);
  Tensor result = *this;
  result.extras_ = std::make_shared<Extras>(std::move(extras));
  return result;
}

TFX_INLINE Tensor Tensor::unscaled() const {
  Tensor result = *this;
  if (extras_)
    result.extras_ = std::make_shared<Extras>(Extras{extras_->first_row, extras_->matrix_rows, extras_->assemble});
  return result;
}

TFX_INLINE std::span<const float> Tensor::scales(size_t i) const {
  if (scale_columns() == 0) return {};
  const size_t height = extras_->matrix_rows, place = stored_row(i);
  const size_t down =
      place / height * detail::ceil_div(height, extras_->tile_rows) + place % height / extras_->tile_rows;
  const size_t across = detail::ceil_div(columns(), scale_columns());
  return {&extras_->scales[down * across], across};
}

TFX_INLINE Tensor Tensor::view(size_t count, const std::byte* first) const {
  Tensor result = Tensor(format_, {columns(), count}, {bytes_, first}).named(name_);
  result.row_bytes_ = row_bytes_;
  result.extras_ = extras_;
  return result;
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
  Tensor result = view(count, bytes_.get());
  result.order_ = std::move(order);
  return result;
}

TFX_INLINE Tensor Tensor::slice(size_t first, size_t count) const {
  if (order_ || first + count > rows()) return select_rows(count, [&](size_t i) { return first + i; });
  return view(count, row(first));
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
