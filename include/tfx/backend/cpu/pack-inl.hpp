#pragma once

#include <cstring>

#include "tfx/backend/cpu/pack.hpp"
#include "tfx/backend/cpu/pack_codes.hpp"
#include "tfx/core/formats/all_formats.hpp"

namespace tfx::detail {

/// Calls `visit(field, offset)` for each of a lane's fields, with its offset in a block of a panel.
template <class Fields, class Visit>
void for_each_field(Fields& fields, size_t lane, size_t lanes, const Visit& visit) {
  const auto visit_all = [&](auto& array, size_t start) {
    for (size_t i = 0; i < array.size(); ++i) visit(array[i], start * lanes + (i * lanes + lane) * sizeof(array[i]));
  };
  visit_all(fields.words, 0);
  visit_all(fields.halves, Fields::halves_at);
  visit_all(fields.bytes, Fields::bytes_at);
}

/// Writes four stored rows of a format with its own layout to the lanes of a panel from `lane` on.
template <OwnLayoutBlock Block>
void pack_rows(StoredRows rows, size_t columns, std::byte* panel, size_t lane, size_t lanes) {
  static_assert(10 * packed_block_bytes<Block> <= 11 * sizeof(Block),
                "a format's Fields must take at most 1.1 times the bytes of its stored block");
  for (size_t b = 0; b < columns / block_weights<Block>; ++b, panel += packed_block_bytes<Block> * lanes) {
#pragma GCC unroll 4
    for (size_t r = 0; r < packed_together; ++r) {
      Block block{};
      std::memcpy(&block, rows[r] + b * sizeof block, sizeof block);
      const typename Block::Fields fields = block.repack();
      for_each_field(fields, lane + r, lanes,
                     [&](auto field, size_t at) { std::memcpy(panel + at, &field, sizeof field); });
    }
  }
}

/// Does the same for floats.
template <FloatBlock Block>
[[gnu::flatten]] void pack_rows(StoredRows rows, size_t columns, std::byte* panel, size_t lane, size_t lanes) {
  const auto place = [&](size_t column) { return panel + (column * lanes + lane) * sizeof(Block); };
  constexpr size_t step = sizeof(Quads) / sizeof(Block);
  size_t column = 0;
  for (; column + step <= columns; column += step) {
    pack_elements<sizeof(Block), sizeof(Quads)>([&](size_t r) { return rows[r] + column * sizeof(Block); },
                                                place(column), lanes);
  }
  for (; column < columns; ++column) {
    for (size_t r = 0; r < packed_together; ++r) {
      std::memcpy(place(column) + r * sizeof(Block), rows[r] + column * sizeof(Block), sizeof(Block));
    }
  }
}

/// The inverse of `pack_plane` for one lane, which adds its bits to `quads`.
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
      const auto byte = static_cast<uint8_t>(in[(PanelLayout::scales + g) * lanes + lane]);
      codes.scale[g] = static_cast<int8_t>(layout.nibble_scales ? byte & 15 : byte);
      if constexpr (layout.nibble_scales) codes.minimum[g] = byte >> 4;
    }
    for (size_t g = 0; coding.minima && !layout.nibble_scales && g < coding.groups(); g += 2) {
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
    } else if constexpr (OwnLayoutBlock<Block>) {
      typename Block::Fields fields{};
      for_each_field(fields, lane, lanes,
                     [&](auto& field, size_t at) { std::memcpy(&field, panel + at, sizeof field); });
      Block::dequantize(fields, &values[i]);
    } else {
      Block block{};
      std::memcpy(&block, panel + lane * sizeof block, sizeof block);
      values[i] = static_cast<float>(block.value);
    }
  }
}

/// The functions that write and read one format's panels.
struct PanelFormat {
  size_t block_bytes;
  std::array<FieldRun, 3> fields;
  size_t alignment;  ///< that `pack_rows` needs of the stored rows
  void (*pack_rows)(StoredRows rows, size_t columns, std::byte* panel, size_t lane, size_t lanes);
  void (*decode_lane)(const std::byte* panel, size_t lane, size_t lanes, std::span<float> values);
};

inline constexpr auto panel_formats = []<class... Block>(boost::mp11::mp_list<Block...>) {
  return std::array{PanelFormat{packed_block_bytes<Block>, field_runs<Block>, alignof(Block), pack_rows<Block>,
                                decode_lane<Block>}...};
}(AllBlocks{});

TFX_INLINE size_t strip_bytes(size_t lanes, Format format, size_t columns) {
  return columns / format.block_size() * panel_formats[format.index()].block_bytes * strip_panels * lanes;
}

/// Writes the scales of rows [first, first + count) as [tile][row]. Rows past the last take its scales.
inline void pack_tile_scales(const Tensor& source, size_t first, size_t count, std::byte* out) {
  for (size_t r = 0, last = source.rows() - 1; r < count; ++r) {
    for (size_t tile = 0; const float scale : source.scales(std::min(first + r, last))) {
      std::memcpy(out + (tile++ * count + r) * sizeof scale, &scale, sizeof scale);
    }
  }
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
  const size_t row_bytes = format.row_bytes(columns);
  const auto converted = scratch.take<std::byte>(packed_together * row_bytes);
  const PanelFormat& panel_format = panel_formats[format.index()];
  const auto stored = [&](size_t r) -> const std::byte* {
    std::byte* own = &converted[r % packed_together * row_bytes];
    if (r >= rows) {
      std::memset(own, 0, row_bytes);
    } else if (format == source.format()) {
      const std::byte* blocks = source.blocks(first + r, own);
      if (reinterpret_cast<uintptr_t>(blocks) % panel_format.alignment == 0) return blocks;
      std::memmove(own, blocks, row_bytes);  // A file may hold its tensors at any address.
    } else {
      source.decode_row(first + r, values);
      format.encode(values, own);
    }
    return own;
  };
  for (size_t r = 0; r < rows; r += packed_together) {
    std::byte* panel = out + r / lanes * (bytes / strip_panels);
    panel_format.pack_rows({stored(r), stored(r + 1), stored(r + 2), stored(r + 3)}, columns, panel, r % lanes, lanes);
  }
  if (format == source.format() && source.scale_columns() != 0)
    pack_tile_scales(source, first, strip_panels * lanes, out + bytes);
}

/// Rows that lie side by side in a matrix's panels.
template <class Byte>
struct PackedRows {
  Byte* strip;
  size_t lanes, row;  ///< The row counts from the start of the strip.
};

inline void copy_packed_rows(const Matrix& matrix, PackedRows<const std::byte> from, PackedRows<std::byte> to,
                             size_t rows) {
  const size_t row_bytes = strip_bytes(1, matrix.format, matrix.columns) / strip_panels;
  const auto field = [&](auto side, size_t offset, size_t width) {
    return side.strip + (side.row / side.lanes * row_bytes + offset) * side.lanes + side.row % side.lanes * width;
  };
  for (size_t offset = 0; offset < row_bytes;) {
    for (const auto [bytes, width] : panel_formats[matrix.format.index()].fields) {
      for (const size_t end = offset + bytes; offset < end; offset += width) {
        std::memcpy(field(to, offset, width), field(from, offset, width), rows * width);
      }
    }
  }
  const auto scale = [](auto side, size_t offset) {
    return side.strip + offset * strip_panels * side.lanes + side.row * sizeof(float);
  };
  for (size_t offset = row_bytes; offset < strip_bytes(1, matrix) / strip_panels; offset += sizeof(float)) {
    std::memcpy(scale(to, offset), scale(from, offset), rows * sizeof(float));
  }
}

TFX_INLINE void repack(const Matrix& matrix, size_t part, size_t lanes, std::span<std::byte> out, Arena& scratch) {
  const Panels& host = matrix.host;
  const size_t size = strip_bytes(lanes, matrix), rows = strip_panels * lanes;
  if (host.data == nullptr) {
    for (size_t strip = 0; strip < strip_count(lanes, matrix.rows); ++strip) {
      pack_strip(lanes, matrix.source.stored[part], matrix.format, strip, &out[strip * size], scratch);
    }
    return;
  }
  std::ranges::fill(out.last(size), std::byte{});
  const size_t host_size = strip_bytes(host.lanes, matrix), host_rows = strip_panels * host.lanes;
  const size_t step = std::min(lanes, host.lanes);
  for (size_t node = 0; node < slice_count(host); ++node) {
    const Slice slice = slice_of(host, strip_count(host.lanes, matrix.rows), node);
    for (size_t strip = slice.first; strip < slice.end; ++strip) {
      const std::byte* from = host.data + slice.place_of(host, part, strip) * host_size;
      if (lanes == host.lanes) {
        std::memcpy(&out[strip * size], from, size);
        continue;
      }
      for (size_t row = strip * host_rows; row < std::min(matrix.rows, (strip + 1) * host_rows); row += step) {
        copy_packed_rows(matrix, {from, host.lanes, row % host_rows}, {&out[row / rows * size], lanes, row % rows},
                         step);
      }
    }
  }
}

TFX_INLINE void decode_packed_row(const Matrix& matrix, size_t row, std::span<float> values) {
  const size_t lanes = matrix.host.lanes;
  const std::byte* panel =
      matrix.host.data + row / lanes * (strip_bytes(lanes, matrix.format, matrix.columns) / strip_panels);
  panel_formats[matrix.format.index()].decode_lane(panel, row % lanes, lanes, values);
}

}  // namespace tfx::detail
