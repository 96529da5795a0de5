#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tfx/core/config.hpp"

namespace tfx {

/// The way in which a tensor's values are stored: F32, Q4_K and so on. A default `Format` is F32.
class Format {
 public:
  Format() = default;

  /// Looks a name up, ignoring case. It throws if no format has it.
  static Format named(std::string_view name);
  /// As `named`, but returns nothing for an unknown name.
  static std::optional<Format> find(std::string_view name);
  /// The same for the number that GGUF gives a format.
  static std::optional<Format> from_gguf_id(uint32_t id);
  /// Lists the formats that hold weights.
  static std::vector<Format> all();

  /// Its name, such as "Q4_K".
  std::string_view name() const;
  /// The number that GGUF gives it.
  uint32_t gguf_id() const;
  /// The position in `all()`, for a format that holds weights.
  size_t index() const { return index_; }

  /// Whether a matrix can have this format. The others, such as I64 and U8, are for a family's mapping to read.
  bool holds_weights() const;
  /// Whether it holds weights in fewer bits than F16.
  bool is_quantized() const;
  /// Whether it brings its own layout and decoder, which only the CPU's kernels have.
  bool has_own_layout() const;
  /// Whether tfx writes it.
  bool can_encode() const;

  /// The number of values in a block. A row holds whole blocks.
  size_t block_size() const;
  /// The bytes of a row of this many values.
  size_t row_bytes(size_t columns) const;

  /// Reads whole blocks from `stored`, which needs no alignment. Integers come out as the nearest floats.
  void decode(const std::byte* stored, std::span<float> values) const;
  /// Writes whole blocks. It throws unless `can_encode()`.
  void encode(std::span<const float> values, std::byte* stored) const;

  bool operator==(const Format&) const = default;

 private:
  explicit Format(size_t index) : index_(index) {}

  size_t index_ = 0;
};

namespace detail {

/// The end of the message for a format that tfx lacks.
std::string format_advice();

}  // namespace detail
}  // namespace tfx

#ifndef TFX_COMPILED
#include "tfx/core/format-inl.hpp"
#endif
