#pragma once

#include <cstring>

#include "tfx/backend/cpu/pack.hpp"
#include "tfx/backend/cpu/panel_layout.hpp"

namespace tfx::detail {

/// Writes bits [shift, shift + width) of a run's codes to one lane of `width` vectors.
template <size_t width, size_t shift>
void pack_plane(const std::array<uint32_t, PanelLayout::run_quads>& quads, std::byte* lane, size_t vector_bytes) {
  constexpr size_t per_byte = 8 / width;
  constexpr uint32_t mask = 0x01010101U * ((1U << width) - 1);
#pragma GCC unroll 8
  for (size_t vector = 0; vector < width; ++vector) {
    uint32_t word = 0;
#pragma GCC unroll 8
    for (size_t i = 0; i < per_byte; ++i) word |= ((quads[vector * per_byte + i] >> shift) & mask) << (i * width);
    std::memcpy(lane + vector * vector_bytes, &word, sizeof word);
  }
}

template <Coding coding>
void pack_codes(const Codes<coding>& codes, std::byte* out, size_t lane, size_t lanes) {
  constexpr PanelLayout layout(coding);
  for (size_t run = 0; run < coding.block / PanelLayout::run; ++run) {
    std::array<uint32_t, PanelLayout::run_quads> quads{};
    std::memcpy(quads.data(), &codes.code[run * PanelLayout::run], sizeof quads);
    std::byte* low = out + (layout.codes + run * layout.run_bytes) * lanes + 4 * lane;
    pack_plane<layout.low_bits, 0>(quads, low, 4 * lanes);
    if constexpr (layout.high_bits > 0) {
      pack_plane<layout.high_bits, layout.low_bits>(quads, low + layout.low_bits * 4 * lanes, 4 * lanes);
    }
  }
  if constexpr (coding.groups() > 1) {
    for (size_t g = 0; g < coding.groups(); ++g) {
      out[(PanelLayout::scales + g) * lanes + lane] = static_cast<std::byte>(codes.scale[g]);
    }
    for (size_t g = 0; coding.minima && g < coding.groups(); g += 2) {
      std::memcpy(out + (layout.minima + g) * lanes + 2 * lane, &codes.minimum[g], 2);
    }
  }
  std::memcpy(out + layout.d * lanes + 2 * lane, &codes.d, 2);
  if constexpr (coding.minima) std::memcpy(out + layout.dmin * lanes + 2 * lane, &codes.dmin, 2);
}

/// Writes a stored row to lane `lane` of a panel.
template <class Block>
void pack_row(const std::byte* row, size_t columns, std::byte* panel, size_t lane, size_t lanes) {
  for (size_t b = 0; b < columns / block_weights<Block>; ++b, row += sizeof(Block)) {
    std::byte* out = panel + b * packed_block_bytes<Block> * lanes;
    if constexpr (CodedBlock<Block>) {
      Block block{};
      std::memcpy(&block, row, sizeof block);
      Codes<Block::coding> codes;
      block.unpack(codes);
      pack_codes(codes, out, lane, lanes);
    } else {
      std::memcpy(out + lane * sizeof(Block), row, sizeof(Block));
    }
  }
}

/// The inverse of `pack_plane`, which adds its bits to `quads`.
template <size_t width, size_t shift>
void unpack_plane(std::array<uint32_t, PanelLayout::run_quads>& quads, const std::byte* lane, size_t vector_bytes) {
  constexpr size_t per_byte = 8 / width;
  constexpr uint32_t mask = 0x01010101U * ((1U << width) - 1);
  for (size_t quad = 0; quad < quads.size(); ++quad) {
    uint32_t word = 0;
    std::memcpy(&word, lane + quad / per_byte * vector_bytes, sizeof word);
    quads[quad] |= ((word >> (quad % per_byte * width)) & mask) << shift;
  }
}

template <Coding coding>
Codes<coding> unpack_codes(const std::byte* in, size_t lane, size_t lanes) {
  constexpr PanelLayout layout(coding);
  Codes<coding> codes;
  for (size_t run = 0; run < coding.block / PanelLayout::run; ++run) {
    std::array<uint32_t, PanelLayout::run_quads> quads{};
    const std::byte* low = in + (layout.codes + run * layout.run_bytes) * lanes + 4 * lane;
    unpack_plane<layout.low_bits, 0>(quads, low, 4 * lanes);
    if constexpr (layout.high_bits > 0) {
      unpack_plane<layout.high_bits, layout.low_bits>(quads, low + layout.low_bits * 4 * lanes, 4 * lanes);
    }
    std::memcpy(&codes.code[run * PanelLayout::run], quads.data(), sizeof quads);
  }
  if constexpr (coding.groups() > 1) {
    for (size_t g = 0; g < coding.groups(); ++g) {
      codes.scale[g] = static_cast<int8_t>(in[(PanelLayout::scales + g) * lanes + lane]);
    }
    for (size_t g = 0; coding.minima && g < coding.groups(); g += 2) {
      std::memcpy(&codes.minimum[g], in + (layout.minima + g) * lanes + 2 * lane, 2);
    }
  }
  std::memcpy(&codes.d.bits, in + layout.d * lanes + 2 * lane, 2);
  if constexpr (coding.minima) std::memcpy(&codes.dmin.bits, in + layout.dmin * lanes + 2 * lane, 2);
  return codes;
}

/// Decodes lane `lane` of a panel.
template <class Block>
void decode_lane(const std::byte* panel, size_t lane, size_t lanes, std::span<float> values) {
  for (size_t i = 0; i < values.size(); i += block_weights<Block>, panel += packed_block_bytes<Block> * lanes) {
    if constexpr (CodedBlock<Block>) {
      unpack_codes<Block::coding>(panel, lane, lanes).dequantize(&values[i]);
    } else {
      Block block{};
      std::memcpy(&block, panel + lane * sizeof block, sizeof block);
      values[i] = static_cast<float>(block.value);
    }
  }
}

struct PanelFormat {
  size_t block_bytes;
  void (*pack_row)(const std::byte* row, size_t columns, std::byte* panel, size_t lane, size_t lanes);
  void (*decode_lane)(const std::byte* panel, size_t lane, size_t lanes, std::span<float> values);
};

inline constexpr auto panel_formats = []<class... Block>(boost::mp11::mp_list<Block...>) {
  return std::array{PanelFormat{packed_block_bytes<Block>, pack_row<Block>, decode_lane<Block>}...};
}(Blocks{});

TFX_INLINE size_t strip_bytes(size_t lanes, Format format, size_t columns) {
  return columns / format.block_size() * panel_formats[format.index()].block_bytes * strip_panels * lanes;
}

TFX_INLINE void pack_strip(size_t lanes, const Tensor& source, Format format, size_t strip, std::byte* out,
                           Arena& scratch) {
  const size_t columns = source.columns();
  const size_t bytes = strip_bytes(lanes, format, columns);
  const size_t first = strip * strip_panels * lanes;
  const size_t rows = std::min(strip_panels * lanes, source.rows() - first);
  if (rows < strip_panels * lanes) std::memset(out, 0, bytes);

  const Arena::Scope scope(scratch);
  const auto values = scratch.take<float>(columns);
  const auto converted = scratch.take<std::byte>(format.row_bytes(columns));
  for (size_t r = 0; r < rows; ++r) {
    const std::byte* row = source.row(first + r);
    if (format != source.format()) {
      source.format().decode(row, values);
      format.encode(values, converted.data());
      row = converted.data();
    }
    std::byte* panel = out + r / lanes * (bytes / strip_panels);
    panel_formats[format.index()].pack_row(row, columns, panel, r % lanes, lanes);
  }
}

TFX_INLINE void decode_packed_row(const Matrix& matrix, size_t row, std::span<float> values) {
  const size_t lanes = matrix.host.lanes;
  const std::byte* panel =
      matrix.host.data + row / lanes * (strip_bytes(lanes, matrix.format, matrix.columns) / strip_panels);
  panel_formats[matrix.format.index()].decode_lane(panel, row % lanes, lanes, values);
}

}  // namespace tfx::detail
