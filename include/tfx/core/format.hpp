#pragma once

#include <optional>
#include <span>
#include <vector>

#include "tfx/core/config.hpp"

namespace tfx {

/// How a tensor's values are stored: F32, Q4_K and so on. A default `Format` is F32.
class Format {
 public:
  Format() = default;

  /// Ignores case. Throws if no format has this name.
  static Format named(std::string_view name);
  static std::optional<Format> from_gguf_id(uint32_t id);
  static std::vector<Format> all();

  std::string_view name() const;
  uint32_t gguf_id() const;
  /// The position in `all()`.
  size_t index() const { return index_; }

  /// Weights per block. A row holds whole blocks.
  size_t block_size() const;
  size_t row_bytes(size_t columns) const;
  bool is_quantized() const { return block_size() > 1; }
  bool can_encode() const;

  /// `stored` needs no alignment.
  void decode(const std::byte* stored, std::span<float> values) const;
  /// Throws unless `can_encode()`.
  void encode(std::span<const float> values, std::byte* stored) const;

  bool operator==(const Format&) const = default;

 private:
  explicit Format(size_t index) : index_(index) {}

  size_t index_ = 0;
};

}  // namespace tfx

#ifndef TFX_COMPILED
#include "tfx/core/format-inl.hpp"
#endif
