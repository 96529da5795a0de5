#pragma once

// A view written back as GGUF, unchecked, so that tests can derive right and wrong files from the reference models.

#include <tfx/io/checkpoint.hpp>
#include <tfx/io/gguf/header.hpp>

namespace test {

inline std::string gguf_header(const tfx::Metadata& keys, const tfx::Checkpoint::Tensors& tensors) {
  tfx::detail::GgufHeader header(keys, tensors.size());
  for (size_t offset = 0; const auto& [name, tensor] : tensors) {
    header.add(name, tensor.shape(), tensor.format(), offset);
    offset += tfx::detail::round_up(tensor.bytes(), tfx::detail::GgufHeader::alignment);
  }
  return header.bytes();
}

inline std::string gguf_bytes(const tfx::Checkpoint& checkpoint) {
  std::string file = gguf_header(checkpoint.metadata, checkpoint.tensors);
  for (const auto& [name, tensor] : checkpoint.tensors) {
    file.resize(tfx::detail::round_up(file.size(), tfx::detail::GgufHeader::alignment));
    for (size_t row = 0; row < tensor.rows(); ++row) {
      file.append(reinterpret_cast<const char*>(tensor.row(row)), tensor.row_bytes());
    }
  }
  return file;
}

}  // namespace test
