#pragma once

// Checks what a file says about where its tensors lie.

#include <algorithm>

#include "tfx/core/tensor.hpp"

namespace tfx::detail {

/// The stored size of a tensor whose shape comes from a file. Throws if it is malformed or absurd.
inline size_t checked_bytes(std::string_view name, Format format, const Shape& shape) {
  constexpr size_t max_weights = size_t{1} << 48;
  constexpr size_t max_name = 512, max_rank = 8;
  if (name.size() > max_name) throw Error(ErrorCode::bad_file, "a tensor's name is {} bytes long", name.size());
  if (shape.size() > max_rank)
    throw Error(ErrorCode::bad_file, "the tensor '{}' has {} dimensions", name, shape.size());
  size_t weights = 1;
  for (const size_t extent : shape) {
    if (extent == 0 || extent > max_weights / weights) {
      throw Error(ErrorCode::bad_file, "the tensor '{}' has an impossible dimension of {}", name, extent);
    }
    weights *= extent;
  }
  if ((shape.empty() ? 1 : shape[0]) % format.block_size() != 0) {
    throw Error(ErrorCode::bad_file, "the rows of the tensor '{}' are not whole {} blocks of {}", name, format.name(),
                format.block_size());
  }
  return format.row_bytes(weights);
}

/// The bytes [begin, end) of a file's data section.
struct TensorExtent {
  std::string_view name;
  size_t begin, end;
};

/// Tensors that overlap have a wrong shape or format, and would let a small file claim any amount of memory.
inline void check_extents(std::vector<TensorExtent> extents, size_t data_start, size_t file_size) {
  if (extents.empty()) return;
  std::ranges::sort(extents, {}, &TensorExtent::begin);
  const auto overlap = std::ranges::adjacent_find(extents, [](auto& a, auto& b) { return a.end > b.begin; });
  if (overlap != extents.end()) {
    throw Error(ErrorCode::bad_file, "the tensor '{}' takes {} bytes, but '{}' begins {} bytes into it", overlap->name,
                overlap->end - overlap->begin, overlap[1].name, overlap[1].begin - overlap->begin);
  }
  if (const size_t needed = data_start + extents.back().end; file_size < needed) {
    throw Error(ErrorCode::bad_file, "the file is cut: its tensors need {} bytes, but it has {}", needed, file_size);
  }
}

}  // namespace tfx::detail
