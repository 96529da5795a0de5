#pragma once

// Blocks of every format, and models whose matrices are in the formats with their own layout.

#include "support/edited_model.hpp"

namespace test {

/// The tensor NAME has blocks of that format, and NAME.expected has the values that an independent decoder gave.
inline tfx::Checkpoint reference_blocks() {
  tfx::Checkpoint blocks = tfx::open_checkpoint(data_path("quants/blocks.gguf"));
  blocks.tensors.merge(tfx::open_checkpoint(data_path("quants/own_layouts.gguf")).tensors);
  blocks.tensors.merge(tfx::open_checkpoint(data_path("current/blocks.gguf")).tensors);
  return blocks;
}

/// A tensor of this shape, made of the reference blocks whose values are small, in a scrambled order.
inline tfx::Tensor small_weights(tfx::Format format, const tfx::Shape& shape) {
  const tfx::Tensor source = reference_blocks().tensors.at(std::string(format.name()));
  const size_t block_bytes = format.row_bytes(format.block_size());
  std::vector<const std::byte*> small;
  std::vector<float> values(format.block_size());
  for (size_t at = 0; at < source.bytes(); at += block_bytes) {
    format.decode(source.row(0) + at, values);
    if (std::ranges::all_of(values, [](float v) { return std::abs(v) < 0.2F; })) small.push_back(source.row(0) + at);
  }
  REQUIRE(small.size() > 2);
  const auto bytes = std::make_shared<std::vector<std::byte>>(tfx::Tensor(format, shape, nullptr).bytes());
  uint64_t random = bytes->size();
  for (size_t at = 0; at < bytes->size(); at += block_bytes) {
    random = random * 6364136223846793005 + 1442695040888963407;
    std::copy_n(small[(random >> 33) % small.size()], block_bytes, &(*bytes)[at]);
  }
  return {format, shape, {bytes, bytes->data()}};
}

/// A reference model in which the tensors that match `pattern` are in `format`, or hold the same values in F32.
inline tfx::Model load_with_format(const std::string& stem, std::string_view pattern, std::string_view format,
                                   bool as_floats, const tfx::LoadOptions& options = {}) {
  const auto replace = [&](const tfx::Tensor& old) {
    const tfx::Tensor stored = small_weights(tfx::Format::named(format), old.shape());
    return as_floats ? tfx::Tensor::from(stored.values(), stored.shape()) : stored;
  };
  const auto edit = [&](tfx::Checkpoint& checkpoint) {
    REQUIRE(!checkpoint.names(pattern).empty());
    checkpoint.edit(pattern, replace);
  };
  return load_edited(stem, edit, options);
}

}  // namespace test
