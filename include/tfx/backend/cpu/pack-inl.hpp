#pragma once

#include <cstring>

#include "tfx/backend/cpu/pack.hpp"
#include "tfx/backend/cpu/panel_layout.hpp"
#include "tfx/core/formats/all_formats.hpp"

namespace tfx::detail {

/// Panels are written four rows at a time, which every target's lanes are a multiple of. One quad of codes from each
/// of them fills a 128-bit vector.
inline constexpr size_t packed_together = 4;
using Quads = uint32_t __attribute__((vector_size(16)));
using RunQuads = std::array<Quads, PanelLayout::run_quads>;
using StoredRows = std::array<const std::byte*, packed_together>;

/// Turns four rows' codes into their quads, by two transpositions of 4 x 4.
template <Coding coding>
RunQuads transposed_run(const std::array<Codes<coding>, packed_together>& rows, size_t run) {
  RunQuads quads;
#pragma GCC unroll 2
  for (size_t first = 0; first < PanelLayout::run_quads; first += 4) {
    const auto load = [&](size_t row) {
      Quads own;
      std::memcpy(&own, &rows[row].code[run * PanelLayout::run + 4 * first], sizeof own);
      return own;
    };
    const Quads a = load(0), b = load(1), c = load(2), d = load(3);
    const Quads ab_low = __builtin_shufflevector(a, b, 0, 4, 1, 5), ab_high = __builtin_shufflevector(a, b, 2, 6, 3, 7);
    const Quads cd_low = __builtin_shufflevector(c, d, 0, 4, 1, 5), cd_high = __builtin_shufflevector(c, d, 2, 6, 3, 7);
    quads[first] = __builtin_shufflevector(ab_low, cd_low, 0, 1, 4, 5);
    quads[first + 1] = __builtin_shufflevector(ab_low, cd_low, 2, 3, 6, 7);
    quads[first + 2] = __builtin_shufflevector(ab_high, cd_high, 0, 1, 4, 5);
    quads[first + 3] = __builtin_shufflevector(ab_high, cd_high, 2, 3, 6, 7);
  }
  return quads;
}

/// Writes bits [shift, shift + width) of a run's codes to four lanes of `width` vectors.
template <size_t width, size_t shift>
void pack_plane(const RunQuads& quads, std::byte* lane, size_t vector_bytes) {
  constexpr size_t per_byte = 8 / width;
  constexpr uint32_t mask = 0x01010101U * ((1U << width) - 1);
#pragma GCC unroll 8
  for (size_t vector = 0; vector < width; ++vector) {
    Quads words{};
#pragma GCC unroll 8
    for (size_t i = 0; i < per_byte; ++i) words |= ((quads[vector * per_byte + i] >> shift) & mask) << (i * width);
    std::memcpy(lane + vector * vector_bytes, &words, sizeof words);
  }
}

template <Coding coding>
void pack_codes(const std::array<Codes<coding>, packed_together>& rows, std::byte* out, size_t lane, size_t lanes) {
  constexpr PanelLayout layout(coding);
  for (size_t run = 0; run < coding.block / PanelLayout::run; ++run) {
    const RunQuads quads = transposed_run(rows, run);
    std::byte* low = out + (layout.codes + run * layout.run_bytes) * lanes + 4 * lane;
    pack_plane<layout.low_bits, 0>(quads, low, 4 * lanes);
    if constexpr (layout.high_bits > 0) {
      pack_plane<layout.high_bits, layout.low_bits>(quads, low + layout.low_bits * 4 * lanes, 4 * lanes);
    }
  }
  for (const Codes<coding>& codes : rows) {
    if constexpr (coding.groups() > 1) {
      constexpr size_t groups = coding.groups();
#pragma GCC unroll 16
      for (size_t g = 0; g < groups; ++g) {
        const int high = layout.nibble_scales ? codes.minimum[g] << 4 : 0;
        out[(PanelLayout::scales + g) * lanes + lane] = static_cast<std::byte>(codes.scale[g] + high);
      }
      for (size_t g = 0; coding.minima && !layout.nibble_scales && g < groups; g += 2) {
        std::memcpy(out + (layout.minima + g) * lanes + 2 * lane, &codes.minimum[g], 2);
      }
    }
    std::memcpy(out + layout.d * lanes + 2 * lane, &codes.d, 2);
    if constexpr (coding.minima) std::memcpy(out + layout.dmin * lanes + 2 * lane, &codes.dmin, 2);
    ++lane;
  }
}

/// Writes four stored rows to the lanes of a panel from `lane` on.
template <CodedBlock Block>
void pack_rows(StoredRows rows, size_t columns, std::byte* panel, size_t lane, size_t lanes) {
  // Blocks are copied, because a file may hold them at any alignment. A field that is read right after that copy stalls
  // the processor, so they are copied several at a time.
  constexpr size_t batch = 1024 / sizeof(Block);
  std::array<std::array<Block, batch>, packed_together> blocks;
  std::array<Codes<Block::coding>, packed_together> codes;
  for (size_t first = 0, total = columns / block_weights<Block>; first < total; first += batch) {
    const size_t count = std::min(batch, total - first);
    for (size_t r = 0; r < packed_together; ++r) {
      std::memmove(blocks[r].data(), rows[r] + first * sizeof(Block), count * sizeof(Block));
    }
    for (size_t b = 0; b < count; ++b, panel += packed_block_bytes<Block> * lanes) {
      for (size_t r = 0; r < packed_together; ++r) blocks[r][b].unpack(codes[r] = {});
      pack_codes(codes, panel, lane, lanes);
    }
  }
}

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

/// Does the same for a format with its own layout.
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

/// Does the same for floats. Those of 16 bits are transposed eight columns at a time.
template <FloatBlock Block>
void pack_rows(StoredRows rows, size_t columns, std::byte* panel, size_t lane, size_t lanes) {
  using Floats16 = uint16_t __attribute__((vector_size(16)));
  const auto place = [&](size_t column) { return panel + (column * lanes + lane) * sizeof(Block); };
  size_t column = 0;
  for (; sizeof(Block) == 2 && column + 8 <= columns; column += 8) {
    const auto load = [&](size_t row) {
      Floats16 own;
      std::memcpy(&own, rows[row] + 2 * column, sizeof own);
      return own;
    };
    const auto low = [](Floats16 x, Floats16 y) {
      return std::bit_cast<Quads>(__builtin_shufflevector(x, y, 0, 8, 1, 9, 2, 10, 3, 11));
    };
    const auto high = [](Floats16 x, Floats16 y) {
      return std::bit_cast<Quads>(__builtin_shufflevector(x, y, 4, 12, 5, 13, 6, 14, 7, 15));
    };
    const auto store = [&](size_t first, Quads ab, Quads cd) {
      const std::array<Quads, 2> four{__builtin_shufflevector(ab, cd, 0, 4, 1, 5),
                                      __builtin_shufflevector(ab, cd, 2, 6, 3, 7)};
#pragma GCC unroll 4
      for (size_t i = 0; i < 4; ++i)
        std::memcpy(place(first + i), reinterpret_cast<const std::byte*>(&four) + 8 * i, 8);
    };
    const Floats16 a = load(0), b = load(1), c = load(2), d = load(3);
    store(column, low(a, b), low(c, d));
    store(column + 4, high(a, b), high(c, d));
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
  void (*pack_rows)(StoredRows rows, size_t columns, std::byte* panel, size_t lane, size_t lanes);
  void (*decode_lane)(const std::byte* panel, size_t lane, size_t lanes, std::span<float> values);
};

inline constexpr auto panel_formats = []<class... Block>(boost::mp11::mp_list<Block...>) {
  return std::array{PanelFormat{packed_block_bytes<Block>, pack_rows<Block>, decode_lane<Block>}...};
}(AllBlocks{});

TFX_INLINE size_t strip_bytes(size_t lanes, Format format, size_t columns) {
  return columns / format.block_size() * panel_formats[format.index()].block_bytes * strip_panels * lanes;
}

/// Writes the scales of rows [first, first + count) as [tile][row]. Rows past the last take its scales.
inline void pack_scales(const Tensor& source, size_t first, size_t count, std::byte* out) {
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
  const auto stored = [&](size_t r) -> const std::byte* {
    std::byte* own = &converted[r % packed_together * row_bytes];
    if (r >= rows) {
      std::memset(own, 0, row_bytes);
    } else if (format == source.format()) {
      return source.blocks(first + r, own);
    } else {
      source.decode_row(first + r, values);
      format.encode(values, own);
    }
    return own;
  };
  for (size_t r = 0; r < rows; r += packed_together) {
    std::byte* panel = out + r / lanes * (bytes / strip_panels);
    panel_formats[format.index()].pack_rows({stored(r), stored(r + 1), stored(r + 2), stored(r + 3)}, columns, panel,
                                            r % lanes, lanes);
  }
  if (format == source.format() && source.scale_columns() != 0)
    pack_scales(source, first, strip_panels * lanes, out + bytes);
}

TFX_INLINE void decode_packed_row(const Matrix& matrix, size_t row, std::span<float> values) {
  const size_t lanes = matrix.host.lanes;
  const std::byte* panel =
      matrix.host.data + row / lanes * (strip_bytes(lanes, matrix.format, matrix.columns) / strip_panels);
  panel_formats[matrix.format.index()].decode_lane(panel, row % lanes, lanes, values);
}

}  // namespace tfx::detail
