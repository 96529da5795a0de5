#pragma once

// Writes blocks of scalar codes into panels. It uses the compiler's 128-bit vectors, which are as fast as memory here
// and need not be compiled for each target.

#include <cstring>

#include "tfx/backend/cpu/panel_layout.hpp"
#include "tfx/core/formats/blocks.hpp"

namespace tfx::detail {

/// Panels are written four rows at a time, which every target's lanes are a multiple of. One quad of codes from each
/// of them fills a 128-bit vector.
inline constexpr size_t packed_together = 4;
using Quads = uint32_t __attribute__((vector_size(16)));
using RunQuads = std::array<Quads, PanelLayout::run_quads>;
using StoredRows = std::array<const std::byte*, packed_together>;

/// Alternates the elements of two vectors, which have `size` bytes each. Returns the first and the second half.
template <size_t size>
std::array<Quads, 2> zip(Quads a, Quads b) {
  if constexpr (size == 1) {
    using Elements = uint8_t __attribute__((vector_size(16)));
    const auto x = std::bit_cast<Elements>(a), y = std::bit_cast<Elements>(b);
    return {std::bit_cast<Quads>(__builtin_shufflevector(x, y, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23)),
            std::bit_cast<Quads>(
                __builtin_shufflevector(x, y, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31))};
  } else if constexpr (size == 2) {
    using Elements = uint16_t __attribute__((vector_size(16)));
    const auto x = std::bit_cast<Elements>(a), y = std::bit_cast<Elements>(b);
    return {std::bit_cast<Quads>(__builtin_shufflevector(x, y, 0, 8, 1, 9, 2, 10, 3, 11)),
            std::bit_cast<Quads>(__builtin_shufflevector(x, y, 4, 12, 5, 13, 6, 14, 7, 15))};
  } else if constexpr (size == 4) {
    return {__builtin_shufflevector(a, b, 0, 4, 1, 5), __builtin_shufflevector(a, b, 2, 6, 3, 7)};
  } else {
    return {__builtin_shufflevector(a, b, 0, 1, 4, 5), __builtin_shufflevector(a, b, 2, 3, 6, 7)};
  }
}

/// Turns `count` bytes of each of four rows, as [row][element], into [element][row]. Elements have `size` bytes.
template <size_t size, size_t count = sizeof(Quads), class RowBytes>
std::array<Quads, 4> transposed(const RowBytes& row_bytes) {
  const auto load = [&](size_t row) {
    std::array<uint64_t, 2> words{};
    std::memcpy(words.data(), row_bytes(row), count);
    using Words = uint64_t __attribute__((vector_size(16)));
    return std::bit_cast<Quads>(Words{words[0], words[1]});
  };
  const auto ab = zip<size>(load(0), load(1)), cd = zip<size>(load(2), load(3));
  const auto first = zip<2 * size>(ab[0], cd[0]), second = zip<2 * size>(ab[1], cd[1]);
  return {first[0], first[1], second[0], second[1]};
}

/// Writes `count` bytes of each of four rows as [element][lane], given the place of the first row's first element.
template <size_t size, size_t count, class RowBytes>
void pack_elements(const RowBytes& row_bytes, std::byte* out, size_t lanes) {
  const std::array<Quads, 4> elements = transposed<size, count>(row_bytes);
  constexpr size_t together = packed_together * size;
#pragma GCC unroll 16
  for (size_t i = 0; i < count / size; ++i) {
    std::memcpy(out + i * size * lanes, reinterpret_cast<const std::byte*>(&elements) + i * together, together);
  }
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

/// Adds a stored field to the quads of one run. `words` has the field's bytes, four from each row in a vector.
template <size_t width, size_t span, size_t shift>
void add_field(Field<width, span, shift> /*field*/, const Quads* words, size_t run, RunQuads& quads) {
  static_assert(span % 4 == 0, "a listed field must keep each quad of codes in one word");
  constexpr size_t per_byte = 8 / width, span_quads = span / 4;
  constexpr uint32_t mask = 0x01010101U * ((1U << width) - 1);
#pragma GCC unroll 8
  for (size_t i = 0; i < quads.size(); ++i) {
    const size_t quad = run * quads.size() + i, part = quad / span_quads;
    quads[i] |= ((words[part / per_byte * span_quads + quad % span_quads] >> (part % per_byte * width)) & mask)
                << shift;
  }
}

template <Coding coding>
void pack_run(const RunQuads& quads, size_t run, std::byte* out, size_t lane, size_t lanes) {
  constexpr PanelLayout layout(coding);
  std::byte* low = out + (layout.codes + run * layout.run_bytes) * lanes + 4 * lane;
  pack_plane<layout.low_bits, 0>(quads, low, 4 * lanes);
  if constexpr (layout.high_bits > 0) {
    pack_plane<layout.high_bits, layout.low_bits>(quads, low + layout.low_bits * 4 * lanes, 4 * lanes);
  }
}

/// Writes all of four blocks but their codes.
template <Coding coding>
void pack_scales(std::array<Codes<coding>, packed_together>& rows, std::byte* out, size_t lane, size_t lanes) {
  constexpr PanelLayout layout(coding);
  if constexpr (constexpr size_t groups = coding.groups(); groups > 1) {
    if constexpr (layout.nibble_scales) {
      for (Codes<coding>& row : rows) {
        for (size_t g = 0; g < groups; ++g) row.scale[g] = static_cast<int8_t>(row.scale[g] + (row.minimum[g] << 4));
      }
    } else if constexpr (coding.minima) {
      pack_elements<2, groups>([&](size_t r) { return &rows[r].minimum; }, out + layout.minima * lanes + 2 * lane,
                               lanes);
    }
    pack_elements<1, groups>([&](size_t r) { return &rows[r].scale; }, out + PanelLayout::scales * lanes + lane, lanes);
  }
#pragma GCC unroll 4
  for (size_t r = 0; r < packed_together; ++r) {
    std::memcpy(out + layout.d * lanes + 2 * (lane + r), &rows[r].d, 2);
    if constexpr (coding.minima) std::memcpy(out + layout.dmin * lanes + 2 * (lane + r), &rows[r].dmin, 2);
  }
}

/// Writes the codes of four blocks straight from their stored fields.
template <class Block>
void pack_fields(const std::array<const Block*, packed_together>& blocks, std::byte* out, size_t lane, size_t lanes) {
  std::array<Quads, Block::coding.block * Block::coding.bits / 32> words;  // of one field after another
  Quads* written = words.data();
  Block::for_each_field([&](auto /*field*/, auto member) {
#pragma GCC unroll 8
    for (size_t at = 0; at < sizeof(blocks[0]->*member); at += sizeof(Quads)) {
      const auto four = transposed<4>([&](size_t r) { return &(blocks[r]->*member)[at]; });
#pragma GCC unroll 4
      for (const Quads word : four) *written++ = word;
    }
  });
#pragma GCC unroll 8
  for (size_t run = 0; run < Block::coding.block / PanelLayout::run; ++run) {
    RunQuads quads{};
    const Quads* read = words.data();
    Block::for_each_field([&](auto field, auto member) {
      add_field(field, read, run, quads);
      read += std::as_bytes(std::span(blocks[0]->*member)).size() / 4;
    });
    pack_run<Block::coding>(quads, run, out, lane, lanes);
  }
}

/// Writes the codes of four blocks that have been unpacked.
template <Coding coding>
void pack_codes(const std::array<Codes<coding>, packed_together>& rows, std::byte* out, size_t lane, size_t lanes) {
  for (size_t run = 0; run < coding.block / PanelLayout::run; ++run) {
    const auto half = [&](size_t at) {
      return transposed<4>([&](size_t r) { return &rows[r].code[run * PanelLayout::run + at]; });
    };
    const auto a = half(0), b = half(sizeof(Quads));
    pack_run<coding>({a[0], a[1], a[2], a[3], b[0], b[1], b[2], b[3]}, run, out, lane, lanes);
  }
}

/// Writes four stored rows, which are aligned for their blocks, to the lanes of a panel from `lane` on.
template <CodedBlock Block>
[[gnu::flatten]] void pack_rows(StoredRows rows, size_t columns, std::byte* panel, size_t lane, size_t lanes) {
  constexpr bool lists_fields = requires(Codes<Block::coding> codes) { Block().unpack_scales(codes); };
  constexpr size_t step = packed_together * sizeof(Block);
  const size_t count = columns / block_weights<Block>;
  const uintptr_t next_rows = reinterpret_cast<uintptr_t>(rows.back()) + count * sizeof(Block);
  std::array<Codes<Block::coding>, packed_together> codes;
  for (size_t b = 0; b < count; ++b, panel += packed_block_bytes<Block> * lanes) {
    // The next four rows go to L2, which has room for more misses at once than L1.
#pragma GCC unroll 16
    for (size_t at = 0; at < step; at += 64) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr): the address may lie past the tensor, where no pointer may point
      __builtin_prefetch(reinterpret_cast<const void*>(next_rows + b * step + at), 0, 2);
    }
    std::array<const Block*, packed_together> blocks{};
#pragma GCC unroll 4
    for (size_t r = 0; r < packed_together; ++r) {
      blocks[r] = reinterpret_cast<const Block*>(rows[r]) + b;
      if constexpr (lists_fields) {
        blocks[r]->unpack_scales(codes[r]);
      } else {
        blocks[r]->unpack(codes[r] = {});
      }
    }
    if constexpr (lists_fields) {
      pack_fields(blocks, panel, lane, lanes);
    } else {
      pack_codes(codes, panel, lane, lanes);
    }
    pack_scales(codes, panel, lane, lanes);
  }
}

}  // namespace tfx::detail
