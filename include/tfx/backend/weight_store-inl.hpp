#pragma once

#include "tfx/backend/cpu/pack.hpp"
#include "tfx/backend/weight_store.hpp"

namespace tfx::detail {

TFX_INLINE Vector WeightStore::add(std::vector<float> values) {
  bytes_ += values.size() * sizeof(float);
  return vectors_.emplace_back(std::move(values));
}

TFX_INLINE Matrix WeightStore::add(std::vector<Tensor> stack, Format format) {
  Matrix matrix{format, stack.at(0).columns(), stack[0].rows(), stack.size()};
  const size_t size =
      stack.size() * strip_count(*kernels_, matrix.rows) * strip_bytes(*kernels_, format, matrix.columns);
  bytes_ += size;
  std::byte* packed = repack_ ? memory_.take<std::byte>(size).data() : nullptr;
  const Entry& entry = matrices_.emplace_back(Entry{std::move(stack), format, packed});
  matrix.packed = packed;
  matrix.stored = repack_ ? nullptr : entry.stack.data();
  return matrix;
}

TFX_INLINE void WeightStore::pack(ThreadPool& pool, const Checkpoint& source) {
  if (!repack_) return;
  struct Slice {
    const Tensor* tensor;
    Format format;
    size_t first_strip, strips;
    std::byte* out;
  };
  constexpr size_t slice_bytes = size_t{4} << 20;  // what a thread holds twice, mapped and packed
  std::vector<Slice> slices;
  for (const Entry& entry : matrices_) {
    std::byte* out = entry.packed;
    for (const Tensor& tensor : entry.stack) {
      const size_t strips = strip_count(*kernels_, tensor.rows());
      const size_t size = strip_bytes(*kernels_, entry.format, tensor.columns());
      const size_t step = ceil_div(slice_bytes, size);
      for (size_t s = 0; s < strips; s += step) {
        slices.push_back({&tensor, entry.format, s, std::min(step, strips - s), out + s * size});
      }
      out += strips * size;
    }
  }

  pool.run(slices.size(), [&](size_t begin, size_t end, size_t /*worker*/) {
    Arena scratch;
    for (const Slice& slice : std::span(slices).subspan(begin, end - begin)) {
      const Tensor& tensor = *slice.tensor;
      const size_t size = strip_bytes(*kernels_, slice.format, tensor.columns());
      for (size_t s = 0; s < slice.strips; ++s) {
        pack_strip(*kernels_, tensor, slice.format, slice.first_strip + s, slice.out + s * size, scratch);
      }
      const size_t last = std::min(tensor.rows(), (slice.first_strip + slice.strips) * kernels_->strip_rows()) - 1;
      source.evict(tensor.row(slice.first_strip * kernels_->strip_rows()), tensor.row(last) + tensor.row_bytes());
    }
  });
  matrices_.clear();
}

}  // namespace tfx::detail
