#pragma once

#include "support/common.hpp"

namespace test {

/// Writes a view back as GGUF, so that tests can derive files from the reference models.
class GgufWriter {
 public:
  explicit GgufWriter(const tfx::Checkpoint& checkpoint, uint32_t version = 3) {
    const size_t alignment = std::max<size_t>(1, checkpoint.metadata.find<size_t>("general.alignment").value_or(32));
    put(version);
    put(checkpoint.tensors.size());
    put(checkpoint.metadata.entries().size());
    for (const auto& [key, value] : checkpoint.metadata.entries()) {
      put(key);
      std::visit([&](const auto& held) { put(type_of(held)), put(held); }, value);
    }
    std::string contents;
    for (const auto& [name, tensor] : checkpoint.tensors) {
      contents.resize(tfx::detail::round_up(contents.size(), alignment));
      put(name);
      put(static_cast<uint32_t>(tensor.shape().size()));
      for (const size_t extent : tensor.shape()) put(extent);
      put(tensor.format().gguf_id());
      put(contents.size());
      for (size_t row = 0; row < tensor.rows(); ++row) {
        contents.append(reinterpret_cast<const char*>(tensor.row(row)), tensor.row_bytes());
      }
    }
    bytes_.resize(tfx::detail::round_up(bytes_.size(), alignment));
    bytes_ += contents;
  }

  const std::string& bytes() const { return bytes_; }

 private:
  template <class T>
  static uint32_t type_of(const T& /*value*/) {
    return std::is_same_v<T, int64_t> ? 11 : std::is_same_v<T, double> ? 12 : std::is_same_v<T, std::string> ? 8 : 9;
  }

  template <class T>
  void put(const T& value) {
    if constexpr (std::is_arithmetic_v<T>) {
      bytes_.append(reinterpret_cast<const char*>(&value), sizeof value);
    } else {
      if constexpr (!std::is_same_v<T, std::string>) put(type_of(typename T::value_type{}));
      put(value.size());
      for (const auto& element : value) put(element);
    }
  }

  std::string bytes_ = "GGUF";
};

/// A reference model after `edit`, through a file.
template <class F = tfx::Builtin>
tfx::Model load_edited(const std::string& stem, const std::function<void(tfx::Checkpoint&)>& edit,
                       const tfx::LoadOptions& options = {}) {
  tfx::Checkpoint checkpoint = tfx::open_checkpoint(data_path(stem + ".gguf"));
  edit(checkpoint);
  const TemporaryFolder folder;
  write_file(folder / "edited.gguf", GgufWriter(checkpoint).bytes());
  return tfx::load<F>(folder / "edited.gguf", options);
}

}  // namespace test
